"""Redirects a Python's import paths from the real project to the copy sandbox.

It runs in the user's interpreters, so it must be compatible with old Python versions.
"""

from __future__ import annotations

import os
import sys

_project_root = os.environ.get("CREW_PROJECT_ROOT", "")
_sandbox_root = os.environ.get("CREW_SANDBOX_ROOT", "")


def _redirect_path(path: str) -> str:
    real = os.path.realpath(path)
    if not os.path.isabs(path) or not (real + os.sep).startswith(_project_root + os.sep):
        return path
    redirected = _sandbox_root + real[len(_project_root) :]
    is_linked_in = os.path.realpath(redirected) == real
    return path if is_linked_in else redirected


def _redirect_editable_installs() -> None:
    sys.path[:] = map(_redirect_path, sys.path)
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__") and hasattr(module, "MAPPING"):  # setuptools
            module.MAPPING.update({package: _redirect_path(path) for package, path in module.MAPPING.items()})
            for paths in module.NAMESPACES.values():
                paths[:] = map(_redirect_path, paths)
        elif name == "editables.redirector":  # hatchling and pdm
            files = module.RedirectingFinder._redirections
            files.update({package: _redirect_path(path) for package, path in files.items()})


def _import_shadowed_module() -> None:
    sys.path[:] = (path for path in sys.path if path != os.path.dirname(__file__))
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = this_module


if _project_root and _sandbox_root:
    _redirect_editable_installs()
    _import_shadowed_module()
