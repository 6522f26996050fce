"""Loaded by every Python that a check starts: instruments pytest and unittest when they are imported.

The modules in this directory run in the user's interpreter, which may be as old as Python 3.7.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing typing would slow every start
if TYPE_CHECKING:
    from typing import Any

_DIRECTORY = os.path.dirname(__file__)
_RECORDER = "localcrew_recorder"
_HOOKS = {"_pytest.config": "localcrew_pytest", "unittest": "localcrew_unittest"}


class _HookFinder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _HOOKS:
            return None
        specs = (
            finder.find_spec(name, path)
            for finder in sys.meta_path
            if not isinstance(finder, _HookFinder) and hasattr(finder, "find_spec")
        )
        spec: Any = next(filter(None, specs), None)
        if spec and hasattr(spec.loader, "path"):  # a loader for this one file
            exec_module = spec.loader.exec_module

            def exec_and_instrument(module: Any) -> None:
                exec_module(module)
                _import_hook(_HOOKS[name]).install_hook(module)

            spec.loader.exec_module = exec_and_instrument
        return spec


def _import_hook(name: str) -> Any:
    """Compile the module under a name in angle brackets, which coverage.py does not measure."""
    if name not in sys.modules:
        if name != _RECORDER:
            _import_hook(_RECORDER)
        module = sys.modules[name] = type(sys)(name)
        with open(os.path.join(_DIRECTORY, f"{name}.py"), "rb") as source:
            exec(compile(source.read(), f"<{name}>", "exec"), vars(module))
    return sys.modules[name]


def _is_unittest_script(path: str) -> bool:
    """Such a script imports the code under test, which may exit, before it calls unittest.main()."""
    name = os.path.basename(path)
    if not (name.startswith("test") or name.endswith("_test.py")) or not os.path.isfile(path):
        return False
    with open(path, "rb") as script:
        return b"unittest.main(" in script.read() and not {"-h", "--help"}.intersection(sys.argv)


def _import_shadowed_module() -> None:
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = this_module


sys.path[:] = (path for path in sys.path if path != _DIRECTORY)
if os.environ.get("LOCALCREW_TEST_RESULTS"):
    sys.meta_path.insert(0, _HookFinder())
    if "unittest" in sys.modules:  # a .pth file imported it
        _import_hook("localcrew_unittest").install_hook(sys.modules["unittest"])
    if _is_unittest_script(getattr(sys, "argv", [""])[0]):
        _import_hook(_RECORDER).write_record("start")
_import_shadowed_module()
