"""The copy sandbox, for machines that cannot mount an overlay."""

import marshal
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from crew.sandbox.base import Sandbox
from crew.sandbox.copy_policy import CopyPolicy
from crew.sandbox.layout import Layout
from crew.sandbox.mirror import Mirror
from crew.sandbox.poetry import alias_poetry_environments
from crew.sandbox.process import Launch
from crew.sandbox.scratch import discard_tree
from crew.sandbox.staged_files import StagedFile
from crew.sandbox.tool_directories import POETRY_ENVIRONMENTS

_PACKAGE_DIRECTORY = Path(__file__).resolve().parent
_STARTUP = _PACKAGE_DIRECTORY / "startup"
_LAUNCHER_CODE = "import sys; sys.path.append(sys.argv[1]); from launcher.main import main; main()"
_lock = threading.Lock()
_idle_mirrors: list[Mirror] = []


class CopySandbox(Sandbox):
    def __init__(self, layout: Layout, mirror: Mirror, private: Path) -> None:
        super().__init__(layout, is_copy=True)
        self._mirror = mirror
        self.written_root = mirror.base / layout.workspace.relative_to("/")
        self.private_directory = self.private_mount = private
        variables = layout.create_environment(private, private, layout.policy.written_caches)
        self.variables = _redirect_variables(mirror, variables) | {"PWD": str(self.written_root)}
        if _is_uv_sync_redundant(layout, mirror):
            self.variables["UV_NO_SYNC"] = "1"
        copies = {path: mirror.base / path.relative_to("/") for path in mirror.python_projects}
        alias_poetry_environments(private / "home" / POETRY_ENVIRONMENTS, copies)
        self._policy = CopyPolicy(
            readable=(*layout.policy.readable, _STARTUP, mirror.base),
            hidden=(*layout.policy.hidden, *dict(layout.policy.redacted), mirror.source),
            linked=tuple(mirror.linked),
            writable=(mirror.root, private, *layout.persistent),
            network=layout.checks.network,
        )
        self._wrapper: list[str] = []
        self._grants: list[tuple[bytes, int]] = []
        if mirror.confined and sys.platform == "darwin":
            self._wrapper = self._policy.to_sandbox_exec_argv()
        elif mirror.confined:
            self._grants = self._policy.to_landlock_grants()

    def _build_launch(self, argv: Sequence[str], variables: Mapping[str, str]) -> Launch:
        command = [os.fsencode(word) for word in (*self._wrapper, *argv)]
        environment = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
        directory, network = os.fsencode(self.written_root), self._layout.checks.network
        request = marshal.dumps((command, environment, directory, self._grants, network))
        launcher = [sys.executable, "-I", "-S", "-c", _LAUNCHER_CODE, str(_PACKAGE_DIRECTORY)]
        loader = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
        return Launch(launcher, loader, len(request).to_bytes(8) + request)

    def _normalise_result(self, code: int | None, output: str) -> tuple[int | None, str]:
        return code, output.replace(str(self._mirror.base), "")


@contextmanager
def open_copy(layout: Layout) -> Iterator[Sandbox]:
    mirror = _acquire_mirror(layout.policy.project_root, layout.checks.sandbox)
    private = mirror.scratch / "own"
    try:
        mirror.link_outside_paths(layout.policy.readable)
        mirror.sync_tree(layout.workspace, layout.hidden_in_project, layout.persistent)
        redacted = [
            StagedFile(file.relative_to(mirror.source), text.encode())
            for file, text in layout.policy.redacted
            if file.is_relative_to(mirror.source)
        ]
        mirror.write_files([*layout.staged_files, *redacted])
        yield CopySandbox(layout, mirror, private)
    except BaseException:
        discard_tree(mirror.scratch)
        raise
    discard_tree(private)
    if private.exists():
        discard_tree(mirror.scratch)
    else:
        _release_mirror(mirror, max_idle=2 * layout.checks.parallel)


def _acquire_mirror(source: Path, confined: bool) -> Mirror:
    with _lock:
        for mirror in reversed(_idle_mirrors):
            if (mirror.source, mirror.confined) == (source, confined) and mirror.scratch.exists():
                _idle_mirrors.remove(mirror)
                return mirror
    return Mirror(source, confined)


def _release_mirror(mirror: Mirror, max_idle: int) -> None:
    with _lock:
        _idle_mirrors.append(mirror)
        surplus = _idle_mirrors[:-max_idle]
        del _idle_mirrors[:-max_idle]
    for oldest in surplus:
        discard_tree(oldest.scratch)


def _is_uv_sync_redundant(layout: Layout, mirror: Mirror) -> bool:
    """uv would reinstall the project for the copy's path, into the user's own virtualenv.

    An attempt that changes the dependencies must not pass on the old ones, so it keeps the sync.
    """
    changes_dependencies = {"pyproject.toml", "uv.lock"} & {file.path.name for file in layout.staged_files}
    has_environment = any(os.path.isdir(path / ".venv") for path in mirror.python_projects)
    return has_environment and not (changes_dependencies and mirror.confined)


def _redirect_variables(mirror: Mirror, variables: dict[str, str]) -> dict[str, str]:
    def redirect_entries(name: str) -> Iterator[str]:
        for entry in filter(None, variables.get(name, "").split(os.pathsep)):
            real = Path(os.path.realpath(entry))
            if os.path.isabs(entry) and real.is_relative_to(mirror.source):
                # A linked virtualenv resolves to its original path, which its scripts refer to.
                yield os.path.realpath(mirror.root / real.relative_to(mirror.source))
            else:
                yield entry

    return variables | {
        "PATH": os.pathsep.join(redirect_entries("PATH")),
        "NODE_PATH": os.pathsep.join(redirect_entries("NODE_PATH")),
        "PYTHONPATH": os.pathsep.join((str(_STARTUP), *redirect_entries("PYTHONPATH"))),
        "CREW_SANDBOX_ROOT": str(mirror.root),
        "CREW_PROJECT_ROOT": str(mirror.source),
    }
