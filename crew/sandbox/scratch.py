"""Scratch directories for sandboxes. A new process removes those that a killed process left."""

import atexit
import fcntl
import os
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from crew.home import ensure_home_directory

SHARED_MEMORY = Path("/dev/shm")
_PREFIX = "localcrew-views-"
_MIN_FREE_BYTES = 1 << 30
_lock = threading.Lock()
_roots: dict[Path, Path] = {}


def create_scratch(workspace: Path, *, in_memory: bool = False) -> Path:
    """Create a directory outside `workspace`. Overlays set `in_memory`: unmounting syncs the whole disk."""
    bases = [SHARED_MEMORY] if in_memory and _is_tmpfs_usable() else []
    bases += [Path("/var/tmp"), Path(tempfile.gettempdir())]
    usable = filter(_allows_execution, bases)
    outside = (base for base in usable if not base.resolve().is_relative_to(workspace))
    base = next(outside, None) or ensure_home_directory("views")
    with _lock:
        if base not in _roots or not _roots[base].exists():
            _roots[base] = _create_locked_root(base.resolve())
    return Path(tempfile.mkdtemp(prefix="", dir=_roots[base]))


def remove_tree(path: str | Path) -> None:
    """Remove `path` if it exists, regardless of modes and depth, without following symlinks."""
    if os.path.islink(path) or not os.path.isdir(path):
        if os.path.lexists(path):
            os.unlink(path)
        return
    directories = [os.fspath(path)]
    for directory in directories:
        os.chmod(directory, 0o700)
        for entry in list(os.scandir(directory)):
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry)
                continue
            try:
                os.rmdir(entry)  # most are empty
            except OSError:
                directories.append(entry.path)
    for directory in reversed(directories):
        os.rmdir(directory)


def discard_tree(directory: Path) -> None:
    """Remove `directory` and ignore errors, which must not fail a step. A later process tries again."""
    with suppress(OSError):
        remove_tree(directory)


def _create_locked_root(base: Path) -> Path:
    for other in base.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            handle = os.open(other, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(handle).st_uid == os.getuid():
                    remove_tree(other)
            finally:
                os.close(handle)
    # Lock it before it gets the prefix that the cleanup matches. The lock lasts until this process exits.
    temp_root = Path(tempfile.mkdtemp(prefix="localcrew-new-", dir=base))
    fcntl.flock(os.open(temp_root, os.O_RDONLY), fcntl.LOCK_EX)
    root = temp_root.rename(base / temp_root.name.replace("localcrew-new-", _PREFIX))
    atexit.register(discard_tree, root)
    return root


def _allows_execution(base: Path) -> bool:
    return os.access(base, os.W_OK) and not os.statvfs(base).f_flag & getattr(os, "ST_NOEXEC", 0)


@cache
def _is_tmpfs_usable() -> bool:
    """An overlay needs extended attributes, which tmpfs has had since Linux 6.6."""
    try:
        with tempfile.TemporaryFile(dir=SHARED_MEMORY) as file:
            os.setxattr(file.fileno(), "user.probe", b"1")
    except OSError:
        return False
    space = os.statvfs(SHARED_MEMORY)
    return space.f_bavail * space.f_frsize >= _MIN_FREE_BYTES
