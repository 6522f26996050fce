"""A reusable copy of the project, synchronised incrementally before each use."""

import os
import shutil
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from crew.sandbox.scratch import create_scratch, remove_tree
from crew.sandbox.staged_files import StagedFile
from crew.workspace.files import list_entries

LARGE_FILE_BYTES = 64 << 20
_NODE_CACHES = (".cache", ".vite", ".vite-temp", ".tmp")
# A second write within the timestamp resolution keeps the stamp, so recent files are always copied.
_TIMESTAMP_RESOLUTION_NS = 2_000_000_000


class Mirror:
    def __init__(self, source: Path, confined: bool) -> None:
        self.source = source  # the project root
        self.confined = confined  # symlinks to the user's data are safe only under confinement
        self.scratch = create_scratch(source)
        self.base = self.scratch / "copy"  # represents `/`, so that relative paths may leave the project
        self.root = self.base / source.relative_to("/")
        self.python_projects: list[Path] = []  # the source directories with a pyproject.toml
        self.linked: list[Path] = []  # the real paths that the copy has symlinks to
        self._copied: dict[str, tuple[int, int]] = {}  # the stamps of a source and of its copy
        self._hidden: set[str] = set()
        self._persistent: set[str] = set()
        self._workspace_prefix = ""
        self._outside: list[Path] = []
        self.root.parent.mkdir(parents=True)

    def link_outside_paths(self, paths: Iterable[Path]) -> None:
        """Mirror `paths`, of which none contains another, at the same location relative to the copy."""
        outside = [path for path in paths if not self.source.is_relative_to(path)]
        if outside == self._outside:
            return
        for path in self._outside:
            remove_tree(self.base / path.relative_to("/"))
        self._outside = outside
        for path in outside:
            (link := self.base / path.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
            _ensure_symlink(str(link), str(path))

    def sync_tree(self, workspace: Path, hidden: Iterable[Path], persistent: Iterable[Path]) -> None:
        self._workspace_prefix = f"{workspace}/"
        self._hidden, self._persistent = set(map(str, hidden)), set(map(str, persistent))
        self.linked, self.python_projects = [], []
        pending = [(str(self.source), str(self.root))]
        for source, copy in pending:
            _ensure_directory(copy)
            stale_entries = {entry.name: entry for entry in os.scandir(copy)}
            for entry in list_entries(source):
                # The user or another step may remove a file at any time.
                with suppress(FileNotFoundError, PermissionError):
                    if self._sync_entry(entry, f"{copy}/{entry.name}", pending):
                        stale_entries.pop(entry.name, None)
            for stale_entry in stale_entries.values():
                remove_tree(stale_entry.path)

    def write_files(self, files: Iterable[StagedFile]) -> None:
        for file in files:
            for parent in reversed(file.path.parents):
                _expand_symlink(self.root / parent)
            remove_tree(self.root / file.path)
            if file.content is not None:
                file.write(self.root)

    def _sync_entry(self, entry: os.DirEntry[str], copy: str, pending: list[tuple[str, str]]) -> bool:
        """Synchronise `entry`, or queue it in `pending`. Return False if the copy omits it."""
        if entry.path in self._hidden or entry.name == ".crew":
            return False
        if entry.is_symlink():
            _ensure_symlink(copy, self._redirect_symlink(entry.path))
        elif entry.is_file():
            self._sync_file(entry, copy)
            if entry.name == "pyproject.toml":
                self.python_projects.append(Path(entry.path).parent)
        elif not entry.is_dir():
            return False
        elif entry.path in self._persistent:
            _ensure_symlink(copy, entry.path)
        elif self._workspace_prefix.startswith(f"{entry.path}/"):  # even if it looks like a cache
            pending.append((entry.path, copy))
        else:
            return self._sync_directory(entry, copy, pending)
        return True

    def _sync_directory(self, entry: os.DirEntry[str], copy: str, pending: list[tuple[str, str]]) -> bool:
        parent = os.path.basename(os.path.dirname(entry.path))
        relative_path = entry.path.removeprefix(self._workspace_prefix).removeprefix(str(self.source))
        if "/node_modules/" in f"/{relative_path}":
            # Link each package separately, so that symlinks to workspace packages resolve to the copy.
            if entry.name in _NODE_CACHES:
                return False
            if parent != "node_modules" or not entry.name.startswith(("@", ".bin")):
                _ensure_symlink(copy, entry.path)
                return True
        elif entry.name == "node_modules":
            self.linked.append(Path(entry.path))
        elif _contains_any(entry, "pyvenv.cfg", "conda-meta") or (self.confined and entry.name == ".git"):
            self._link_original(entry, copy)
            return True
        elif entry.name == "__pycache__" or _contains_any(entry, "CACHEDIR.TAG"):
            return False
        pending.append((entry.path, copy))
        return True

    def _sync_file(self, entry: os.DirEntry[str], copy: str) -> None:
        source = entry.stat()
        if self.confined and source.st_size > LARGE_FILE_BYTES:
            self._link_original(entry, copy)
            return
        with suppress(FileNotFoundError):
            if self._copied.get(copy) == (_hash_stat(source), _hash_stat(os.lstat(copy))):
                return
        remove_tree(copy)
        self._copied.pop(copy, None)
        shutil.copyfile(entry.path, copy)
        os.chmod(copy, stat.S_IMODE(source.st_mode) & 0o777)
        os.utime(copy, ns=(source.st_atime_ns, source.st_mtime_ns))
        if time.time_ns() - source.st_ctime_ns > _TIMESTAMP_RESOLUTION_NS:
            self._copied[copy] = (_hash_stat(source), _hash_stat(os.lstat(copy)))

    def _link_original(self, entry: os.DirEntry[str], copy: str) -> None:
        self.linked.append(Path(entry.path))
        _ensure_symlink(copy, entry.path)

    def _redirect_symlink(self, link: str) -> str:
        target = os.readlink(link)
        resolved = Path(os.path.normpath(os.path.join(os.path.dirname(link), target)))
        if not resolved.is_relative_to(self.source):
            resolved = Path(os.path.realpath(link))
        elif not os.path.isabs(target):
            return target
        is_in_project = resolved.is_relative_to(self.source)
        return str(self.root / resolved.relative_to(self.source) if is_in_project else resolved)


def _hash_stat(file: os.stat_result) -> int:
    return hash((file.st_ino, file.st_mode, file.st_size, file.st_mtime_ns, file.st_ctime_ns))


def _contains_any(directory: os.DirEntry[str], *names: str) -> bool:
    return any(os.access(f"{directory.path}/{name}", os.F_OK) for name in names)


def _ensure_symlink(path: str, target: str) -> None:
    if not os.path.islink(path) or os.readlink(path) != target:
        remove_tree(path)
        os.symlink(target, path)


def _ensure_directory(path: str) -> None:
    with suppress(FileNotFoundError):
        mode = os.lstat(path).st_mode
        if stat.S_ISDIR(mode) and mode & stat.S_IRWXU == stat.S_IRWXU:
            return
        remove_tree(path)
    os.mkdir(path)


def _expand_symlink(directory: Path) -> None:
    """Replace a symlink to a directory by a directory of symlinks, so that no write goes through it."""
    real = directory.resolve() if directory.is_symlink() else None
    _ensure_directory(str(directory))
    for entry in list_entries(str(real)) if real else ():
        if entry.name == "HEAD" and entry.is_file(follow_symlinks=False):  # git rejects a symlink to it
            shutil.copyfile(entry.path, directory / entry.name)
        else:
            os.symlink(entry.path, directory / entry.name)
