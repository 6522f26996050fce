"""The workspace as a step will see it: the files on disk, overlaid with the earlier steps' changes."""

import os
import stat
from bisect import insort
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path

from crew.plan.step import Step
from crew.workspace.listing import is_matched, match_globs, select_matches
from crew.workspace.paths import (
    PathError,
    normalise_path,
    resolve_read_path,
    resolve_write_path,
    validate_unprotected,
)


class PathKind(Enum):
    MISSING = auto()
    FILE = auto()
    DIRECTORY = auto()
    SPECIAL = auto()


_KIND_BY_FILE_TYPE = {0: PathKind.MISSING, stat.S_IFREG: PathKind.FILE, stat.S_IFDIR: PathKind.DIRECTORY}


class ProjectedTree:
    def __init__(self, workspace: Path) -> None:
        self.root = os.path.realpath(workspace)
        self.changed: dict[str, PathKind] = {}
        self._target_globs: set[tuple[str, ...]] = set()
        self._written: list[str] = []  # sorted
        self._last_match: dict[tuple[str, ...], str] = {}
        self._new_directories: set[str] = set()
        self._modes: dict[str, int] = {"": stat.S_IFDIR}
        self._is_under_link: dict[str, bool] = {"": False}
        self._on_disk: dict[tuple[str, ...], list[str]] = {}

    def apply_step(self, step: Step) -> None:
        for path in (*step.deletes, *(rename.source for rename in step.renames)):
            self.changed[path] = PathKind.MISSING
        if step.target_globs:
            self._target_globs.add(step.target_globs)
        for path in (*step.targets, *(rename.destination for rename in step.renames)):
            self.changed[path] = PathKind.FILE
            insort(self._written, path)
            while (path := path.rpartition("/")[0]) and path not in self._new_directories:
                self._new_directories.add(path)

    def get_kind(self, path: str) -> PathKind:
        if path in self._new_directories:
            return PathKind.DIRECTORY
        if path in self.changed:
            return self.changed[path]
        mode = self._get_mode(path)
        if stat.S_ISLNK(mode):
            try:
                mode = os.stat(f"{self.root}/{path}").st_mode
            except OSError:
                return PathKind.MISSING
        return _KIND_BY_FILE_TYPE.get(stat.S_IFMT(mode), PathKind.SPECIAL)

    def may_be_created(self, path: str) -> bool:
        """Return whether an earlier step's tools may write `path`."""
        return any(is_matched(path, globs) for globs in self._target_globs)

    def find_file_ancestor(self, path: str) -> str | None:
        """Return the ancestor of `path` that is a file instead of a directory, if any."""
        while (path := path.rpartition("/")[0]) and path not in self._new_directories:
            if self.get_kind(path) in (PathKind.FILE, PathKind.SPECIAL):
                return path
        return None

    def resolve_path(self, path: str, *, write: bool) -> str:
        """Resolve symlinks in `path`, or raise PathError. Resolution is slow, so it needs a known link."""
        normalise_path(path)
        if self._has_link(path):
            resolve = resolve_write_path if write else resolve_read_path
            return resolve(Path(self.root), path).relative_to(self.root).as_posix()
        if write:
            validate_unprotected(path, path)
        return path

    def list_matches(self, patterns: Sequence[str]) -> list[str]:
        key = tuple(patterns)
        if key not in self._on_disk:
            self._on_disk[key] = match_globs(Path(self.root), patterns)
        return [path for path in self._on_disk[key] if self.changed.get(path) is not PathKind.MISSING]

    def will_match(self, patterns: Sequence[str]) -> bool:
        key = tuple(patterns)
        if self.changed.get(self._last_match.get(key, "")) is PathKind.FILE or self.list_matches(patterns):
            return True
        for path in select_matches(self._written, patterns):
            if self.changed[path] is PathKind.FILE:
                self._last_match[key] = path
                return True
        return bool(self._target_globs)  # tools may write a match, so failure is not certain

    def get_size(self, path: str) -> int:
        try:
            return os.stat(f"{self.root}/{self.resolve_path(path, write=False)}").st_size
        except (OSError, PathError):
            return 0

    def _has_link(self, path: str) -> bool:
        parent = path.rpartition("/")[0]
        if parent not in self._is_under_link:
            names = parent.split("/")
            ancestors = ("/".join(names[: depth + 1]) for depth in range(len(names)))
            self._is_under_link[parent] = any(map(stat.S_ISLNK, map(self._get_mode, ancestors)))
        return self._is_under_link[parent] or stat.S_ISLNK(self._get_mode(path))

    def _get_mode(self, path: str) -> int:
        if path not in self._modes:
            try:
                is_parent_missing = self._modes.get(path.rpartition("/")[0]) == 0
                self._modes[path] = 0 if is_parent_missing else os.lstat(f"{self.root}/{path}").st_mode
            except (OSError, ValueError):
                self._modes[path] = 0
        return self._modes[path]
