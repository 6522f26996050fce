"""The overlay sandbox: a bubblewrap overlay mounted at the project's own path."""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from crew.abort import AbortSignal
from crew.sandbox.base import Sandbox
from crew.sandbox.layout import Layout
from crew.sandbox.process import NOT_STARTED, Launch, run_launcher
from crew.sandbox.read_policy import is_inside
from crew.sandbox.scratch import create_scratch, discard_tree

_PRIVATE_DIRECTORY = Path("/tmp/localcrew-check")
# No --new-session: the launcher already has a session with no terminal, and the sandbox's first
# process must stay in its process group, so that one signal ends both at any moment.
_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--die-with-parent", "--cap-drop", "ALL"),
    *("--proc", "/proc", "--dev", "/dev"),
)


class OverlaySandbox(Sandbox):
    def __init__(self, bwrap: Path, layout: Layout, scratch: Path) -> None:
        super().__init__(layout, is_copy=False)
        root, caches = layout.policy.project_root, layout.policy.written_caches
        unmountable = [cache for cache in caches if not can_overlay(bwrap, cache)]
        self.variables = layout.create_environment(scratch / "private", _PRIVATE_DIRECTORY, unmountable)
        self.written_root = scratch / "upper" / layout.workspace.relative_to(root)
        self.private_directory, self.private_mount = scratch / "private", _PRIVATE_DIRECTORY
        self._launcher = [
            str(bwrap),
            *_ISOLATION,
            *(["--share-net"] if layout.checks.network else []),
            *_list_outside_mounts(layout, [cache for cache in caches if cache not in unmountable]),
            *("--bind", str(scratch / "private"), str(_PRIVATE_DIRECTORY)),
            *_create_layers(root, scratch),
            *(word for directory in layout.persistent for word in ("--bind", str(directory), str(directory))),
            *_bind_redacted_files(layout, scratch),
            *("--chdir", str(layout.workspace), "--"),
        ]
        _populate_upper_layer(scratch / "upper", layout)

    def _build_launch(self, argv: Sequence[str], variables: Mapping[str, str]) -> Launch:
        return Launch([*self._launcher, *argv], variables)

    def _normalise_result(self, code: int | None, output: str) -> tuple[int | None, str]:
        # bwrap exits 1 on its own errors, which would pass a check that expects a failure.
        return (NOT_STARTED if code == 1 and output.startswith("bwrap: ") else code), output


@contextmanager
def open_overlay(bwrap: Path, layout: Layout) -> Iterator[Sandbox]:
    scratch = create_scratch(layout.policy.project_root, in_memory=True)
    try:
        yield OverlaySandbox(bwrap, layout, scratch)
    finally:
        discard_tree(scratch)


@lru_cache(maxsize=64)
def can_overlay(bwrap: Path, directory: Path) -> bool:
    """Probe with a real mount: namespaces may be denied, and some file systems cannot be a layer."""
    scratch = create_scratch(directory, in_memory=True)
    try:
        mounts = ["--ro-bind", "/", "/", *_ISOLATION, *_create_layers(directory, scratch)]
        _create_whiteout(scratch / "upper" / "probe")
        launch = Launch([str(bwrap), *mounts, "/bin/sh", "-c", ":"], {})
        return run_launcher(launch, 30, AbortSignal())[0] == 0
    except OSError:
        return False
    finally:
        discard_tree(scratch)


def _create_layers(workspace: Path, scratch: Path) -> list[str]:
    upper, work = scratch / "upper", scratch / "work"
    upper.mkdir()
    work.mkdir()
    return ["--overlay-src", str(workspace), "--overlay", str(upper), str(work), str(workspace)]


def _list_outside_mounts(layout: Layout, caches: Sequence[Path]) -> Iterator[str]:
    policy = layout.policy
    yield from ("--dir", "/tmp")
    for path in policy.readable:
        if path not in caches:
            yield from ("--ro-bind-try", str(path), str(path))
    for cache in filter(os.path.isdir, map(str, caches)):
        yield from ("--overlay-src", cache, "--tmp-overlay", cache)
    for link, target in policy.links:
        yield from ("--symlink", target, str(link))
    for secret in policy.hidden:
        if is_inside(secret, policy.readable) and not is_inside(secret, [policy.project_root]):
            if secret.is_dir():
                yield from ("--tmpfs", str(secret))
            elif secret.exists():
                yield from ("--ro-bind", os.devnull, str(secret))


def _bind_redacted_files(layout: Layout, scratch: Path) -> Iterator[str]:
    for index, (file, text) in enumerate(layout.policy.redacted):
        (replacement := scratch / f"redacted-{index}").write_text(text, "utf-8")
        yield from ("--ro-bind", str(replacement), str(file))


def _populate_upper_layer(upper: Path, layout: Layout) -> None:
    """Write the attempt into the `upper` layer, with whiteouts for deleted and hidden paths."""
    root = layout.policy.project_root
    hidden = [secret.relative_to(root) for secret in layout.hidden_in_project]
    for file in layout.staged_files:
        if file.content is not None and not is_inside(file.path, hidden):
            (upper / file.path).parent.mkdir(parents=True, exist_ok=True)
            file.write(upper)
    for path in (*hidden, *(file.path for file in layout.staged_files if file.content is None)):
        whiteout = upper / path
        if os.path.lexists(root / path) and not whiteout.exists() and not is_inside(path.parent, hidden):
            whiteout.parent.mkdir(parents=True, exist_ok=True)
            _create_whiteout(whiteout)


def _create_whiteout(path: Path) -> None:
    os.mknod(path, stat.S_IFCHR, os.makedev(0, 0))
