"""Validates and resolves workspace-relative paths for reading and writing."""

import os
import re
from functools import lru_cache
from pathlib import Path

from crew.protected import find_protected_directory

MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 4000

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_HOME_OR_DRIVE = re.compile(r"~/|[A-Za-z]:[/\\]")


class PathError(ValueError):
    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path[:300]!r} {self.reason}"


def clean_path(path: str) -> str:
    """Remove `.` and empty segments from `path`, without validating it."""
    return "/".join([name for name in path.split("/") if name and name != "."])


def normalise_path(path: str) -> str:
    """Validate the workspace-relative `path` and return its canonical form."""
    if _CONTROL.search(path):
        raise PathError(path, "holds a NUL or another control character")
    cleaned = clean_path(path)
    if path.startswith("/") or _HOME_OR_DRIVE.match(cleaned):
        raise PathError(path, "is absolute, but paths are relative to the workspace")
    if not cleaned:
        raise PathError(path, "is empty, or names the workspace itself")
    if "/../" in f"/{cleaned}/":
        raise PathError(path, "has '..', but paths stay inside the workspace")
    try:
        encoded = cleaned.encode()
    except UnicodeEncodeError:
        raise PathError(path, "is not a UTF-8 name") from None
    if len(encoded) > MAX_PATH_BYTES or max(map(len, encoded.split(b"/"))) > MAX_NAME_BYTES:
        raise PathError(path, "is too long for a file's name")
    return cleaned


def resolve_read_path(workspace: Path, path: str) -> Path:
    """Return the real location of `path`, which need not exist. Raise PathError if it leaves `workspace`."""
    normal = normalise_path(path)
    return workspace / normal if _is_symlink_free(workspace, normal) else _resolve_symlinks(workspace, path)


def resolve_write_path(workspace: Path, path: str) -> Path:
    """Like `resolve_read_path`, but also reject a `path` in a protected directory."""
    if _is_symlink_free(workspace, normal := normalise_path(path)):
        validate_unprotected(normal, path)
        return workspace / normal
    root = os.path.realpath(workspace)
    real = _resolve_symlinks(root, path)
    # Validate the parent separately: deleting a symlink modifies the directory that contains it.
    parent = normalise_path(path).rpartition("/")[0]
    directory = _resolve_symlinks(root, parent) if parent else real
    for candidate in (path, *(location.relative_to(root).as_posix() for location in (real, directory))):
        validate_unprotected(candidate, path)
    return real


def validate_unprotected(candidate: str, path: str) -> None:
    if name := find_protected_directory(candidate):
        raise PathError(path, f"is inside {name}, which no step may change")


def _is_symlink_free(workspace: Path, normal: str) -> bool:
    """Return whether no component of the path is a symlink, so that it needs no resolution."""
    prefix = os.fspath(workspace)
    for name in normal.split("/"):
        if os.path.islink(prefix := f"{prefix}/{name}"):
            return False
    return _is_real_path(workspace)


@lru_cache(maxsize=64)
def _is_real_path(workspace: Path) -> bool:
    return os.path.realpath(workspace) == os.fspath(workspace)


def _resolve_symlinks(workspace: Path | str, path: str) -> Path:
    root = os.path.realpath(workspace)
    real = Path(os.path.realpath(os.path.join(root, normalise_path(path))))
    if not real.is_relative_to(root):
        raise PathError(path, "leaves the workspace through a link")
    # At a symlink loop, realpath returns the rest of the path unresolved.
    if os.path.realpath(real) != str(real) or os.path.islink(real):
        raise PathError(path, "runs into a loop of links")
    return real
