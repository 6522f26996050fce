"""Quarantines records in `.crew/` that came with a clone or a download instead of from a local run.

LocalCrew has always created `.crew/` with mode 0700 and git-ignored. So a record is foreign if git
tracks it, or if the directory was created with another mode. Both tests survive a move of the workspace.
"""

import hashlib
import json
import logging
import os
import stat
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from crew.atomic import lock_directory, write_atomically
from crew.errors import CrewError
from crew.workspace.files import get_stamp
from crew.workspace.repository import Repository, find_repository, run_git
from crew.workspace.state_directory import IGNORE_ALL, STATE_DIRECTORY, ensure_state_directory

logger = logging.getLogger(__name__)
RunIdLoader = Callable[[], Collection[str]]
_MARKER_FILE = "provenance.json"
_QUARANTINE_PREFIX = "untrusted-"
# These have no effect unless the user names or approves them.
_INERT_NAMES = ("map-*.json", "plans", "skill_proposals", "run.lock", f"{_QUARANTINE_PREFIX}*")


@dataclass(slots=True)
class _Marker:
    """The result of the last inspection. It is valid only in the directory that has this `inode`."""

    inode: int = 0
    index_stamp: list[int] = field(default_factory=list)
    # Blob ids of the tracked files seen so far. A local record may later use the same tracked path.
    foreign_blob_ids: list[str] = field(default_factory=list)


def quarantine_foreign_records(workspace: Path, get_local_run_ids: RunIdLoader) -> None:
    """Move foreign records to `.crew/untrusted-*/`. Runs git only if its index changed since the last call.

    `get_local_run_ids` is called only if a record looks foreign. The backups of those runs are kept.
    """
    directory = workspace / STATE_DIRECTORY
    if os.path.islink(directory) or not os.path.isdir(directory):
        return
    repository = find_repository(directory)
    index_stamp = list(get_stamp(repository.git_directory / "index")) if repository else []
    if (marker := _read_marker(directory)) and marker.index_stamp == index_stamp:
        return
    try:
        with lock_directory(directory):
            _inspect_directory(directory, repository, index_stamp, get_local_run_ids)
    except OSError as error:
        cause = f"{directory} may hold records that no local run wrote, and they cannot be moved: {error}."
        raise CrewError(cause, "Make that directory writable, or remove it.") from None


def _inspect_directory(
    directory: Path, repository: Repository | None, index_stamp: list[int], get_local_run_ids: RunIdLoader
) -> None:
    known_marker = _read_marker(directory)
    marker = known_marker or _Marker()
    foreign = list(_find_tracked_records(directory, repository, marker)) if repository else []
    is_foreign_directory = not known_marker and _has_foreign_mode(directory)
    if foreign or is_foreign_directory:
        backups = [] if (directory / "backup").is_symlink() else list(directory.glob("backup/*"))
        local_run_ids = get_local_run_ids() if backups else ()
        local_backups = {backup for backup in backups if backup.name in local_run_ids}
        if is_foreign_directory:
            foreign += set(backups) - local_backups if local_backups else directory.iterdir()
        _quarantine_paths(directory, [path for path in foreign if path.parent not in local_backups])
    marker.inode, marker.index_stamp = directory.stat().st_ino, index_stamp
    with suppress(OSError):  # on a full or read-only disk, the next call inspects again
        if is_foreign_directory:
            directory.chmod(0o700)
        ensure_state_directory(directory.parent)
        write_atomically(directory / _MARKER_FILE, json.dumps(asdict(marker)).encode())


def _has_foreign_mode(directory: Path) -> bool:
    """False on a file system that does not store modes, such as exFAT."""
    if not directory.stat().st_mode & 0o077:
        return False
    try:
        with tempfile.TemporaryDirectory(dir=directory) as probe:
            return not os.stat(probe).st_mode & 0o077
    except OSError:
        return True


def _find_tracked_records(directory: Path, repository: Repository, marker: _Marker) -> Iterator[Path]:
    """Yield the tracked paths that hold git's content, and add their blob ids to `marker`."""
    prefix = directory.relative_to(repository.root).as_posix()
    entries = run_git(repository, "ls-files", "-z", "--stage", "--", f":(icase,literal){prefix}")
    known_ids = set(marker.foreign_blob_ids)
    for entry in entries.split("\0")[:-1]:
        metadata, _, name = entry.partition("\t")
        blob_id = metadata.split()[1]
        path = directory.joinpath(*(repository.root / name).parts[len(directory.parts) :])  # in any case
        if blob_id not in known_ids:
            marker.foreign_blob_ids.append(blob_id)
        # A link among the parents would lead out of `directory`.
        if not os.path.lexists(path) or path.parent.resolve() != path.parent:
            continue
        if path.is_symlink() or os.path.lexists(path / ".git"):  # the latter is a submodule
            yield path
        elif path.is_file():
            content_id = _compute_blob_id(path, len(blob_id))  # differs from blob_id after a conversion
            if blob_id not in known_ids or content_id in known_ids:
                marker.foreign_blob_ids += {content_id} - known_ids - {blob_id}
                yield path


def _compute_blob_id(file: Path, length: int) -> str:
    data = file.read_bytes()
    return hashlib.new("sha1" if length == 40 else "sha256", b"blob %d\0%b" % (len(data), data)).hexdigest()


def _quarantine_paths(directory: Path, paths: list[Path]) -> None:
    destination = None
    for path in sorted(paths):
        if path != directory and os.path.lexists(path) and not _is_inert(directory, path):
            destination = destination or Path(tempfile.mkdtemp(prefix=_QUARANTINE_PREFIX, dir=directory))
            target = destination / path.relative_to(directory)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
    if destination:
        logger.warning("Records that no local run wrote are ignored, and were moved to %s.", destination)


def _is_inert(directory: Path, path: Path) -> bool:
    if path.is_symlink():
        return False
    if path == directory / ".gitignore":
        return path.is_file() and path.read_bytes() == IGNORE_ALL
    return any(fnmatch(path.relative_to(directory).parts[0], pattern) for pattern in _INERT_NAMES)


def _read_marker(directory: Path) -> _Marker | None:
    file = directory / _MARKER_FILE
    with suppress(OSError, ValueError, TypeError, RecursionError):
        if stat.S_ISREG(file.lstat().st_mode):
            marker = _Marker(**json.loads(file.read_bytes()))
            return marker if marker.inode == directory.stat().st_ino else None
    return None
