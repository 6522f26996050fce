"""Applies a step's changes to the workspace atomically, and recovers interrupted transactions."""

import fcntl
import secrets
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from crew.atomic import lock_directory, write_atomically
from crew.workspace import disk
from crew.workspace.files import compute_sha256, get_file_mode, hash_file
from crew.workspace.journal import BACKUPS, Entry, Journal, Transaction
from crew.workspace.models import Change
from crew.workspace.paths import PathError, resolve_write_path
from crew.workspace.state_directory import ensure_state_directory, get_state_path, make_file_name

STAGING = "drafts"
LAST_RUN = "last_landing"  # holds the id of the only run that can have an uncommitted transaction


class ConflictError(Exception):
    """The user changed `paths` after the step read them."""

    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__(paths)
        self.paths = tuple(paths)

    def __str__(self) -> str:
        return f"changed while the step was running: {', '.join(self.paths)}"


@dataclass(frozen=True, slots=True, eq=False)
class _Update:
    change: Change
    file: Path
    entry: Entry


def apply_changes(workspace: Path, run_id: str, step_key: str, changes: Sequence[Change]) -> None:
    """Apply `changes` idempotently. After ConflictError, PathError or OSError, every file is unchanged."""
    workspace = workspace.resolve()
    updates = _plan_updates(workspace, step_key, changes)
    if any(hash_file(update.file) != update.entry.before for update in updates):
        recover_workspace(workspace)
    if pending := _select_pending(updates):
        ensure_state_directory(workspace, BACKUPS, run_id)
        journal = Journal(workspace, run_id)
        with lock_directory(ensure_state_directory(workspace, STAGING), fcntl.LOCK_SH):
            _run_transaction(journal, step_key, updates, pending)
    for update in updates:
        if update.entry.after is None:
            _remove_empty_parents(workspace, update.file)


def recover_workspace(workspace: Path) -> None:
    """Commit or roll back the transaction of a killed process, and delete its staged files."""
    staging = get_state_path(workspace, STAGING)
    if not get_state_path(workspace).is_dir():
        return
    with lock_directory(get_state_path(workspace)):
        _recover_locked(workspace)
        # Active transactions share this lock, so with exclusive access all staged files are orphans.
        with suppress(OSError), lock_directory(staging, fcntl.LOCK_EX | fcntl.LOCK_NB):
            for staged_file in staging.iterdir():
                staged_file.unlink()


def _plan_updates(workspace: Path, step_key: str, changes: Sequence[Change]) -> list[_Update]:
    """Order writes before deletes, so that a renamed file always exists under one of its paths."""
    updates: dict[Path, _Update] = {}
    for change in sorted(changes, key=lambda change: change.content is None):
        file = resolve_write_path(workspace, change.path)
        if change.content is None and (workspace / change.path).is_symlink():
            raise PathError(change.path, "is a symlink, which a step cannot delete or rename")
        name = f"{make_file_name(step_key)}.{secrets.token_hex(4)}.{file.name[-30:]}"
        after = None if change.content is None else compute_sha256(change.content)
        entry = Entry(file.relative_to(workspace).as_posix(), change.before, after, name)
        if (duplicate := updates.setdefault(file, _Update(change, file, entry))).entry.after != after:
            raise PathError(change.path, f"is the same file as {duplicate.change.path}, with other content")
    return list(updates.values())


def _select_pending(updates: Sequence[_Update]) -> list[_Update]:
    """Return the updates that are not applied yet. Raise ConflictError if a file was modified."""
    hashes = {update: sha for update in updates if (sha := hash_file(update.file)) != update.entry.after}
    if changed := [update.change.path for update, sha in hashes.items() if sha != update.entry.before]:
        raise ConflictError(changed)
    return list(hashes)


def _run_transaction(
    journal: Journal, step_key: str, updates: Sequence[_Update], staged: Sequence[_Update]
) -> None:
    workspace = journal.workspace
    unused = {update.entry for update in staged}
    try:
        _stage_files(journal, staged)
        with lock_directory(get_state_path(workspace)):
            _recover_locked(workspace)
            pending = _select_pending(updates)
            if reverted := [update.change.path for update in pending if update.entry not in unused]:
                raise ConflictError(reverted)
            if pending:
                unused -= {update.entry for update in pending}
                _replace_files(journal, step_key, pending)
    except (ConflictError, OSError):
        _discard_files(journal, unused)
        raise
    _discard_files(journal, unused)


def _stage_files(journal: Journal, updates: Sequence[_Update]) -> None:
    """Write the staged files and backups. This is the slow part, so it runs outside the workspace lock."""
    for update in updates:
        if update.change.content is not None:
            mode = get_file_mode(update.file) if update.change.mode is None else update.change.mode
            source = update.change.renamed_from
            original = resolve_write_path(journal.workspace, source) if source else update.file
            disk.create_file(_get_staged_path(journal, update.entry), update.change.content, mode, original)
        if update.entry.before is not None:
            with suppress(FileNotFoundError):
                disk.copy_file(update.file, journal.get_backup_path(update.entry))
    disk.sync_parents(journal.get_backup_path(update.entry) for update in updates if update.entry.before)


def _replace_files(journal: Journal, step_key: str, updates: Sequence[_Update]) -> None:
    workspace = journal.workspace
    parents = sorted({parent for update in updates for parent in update.file.parents if not parent.exists()})
    created = tuple(parent.relative_to(workspace).as_posix() for parent in parents)
    transaction = Transaction(step_key, tuple(update.entry for update in updates), created)
    try:
        if _read_last_run_id(workspace) != journal.run_id:
            write_atomically(get_state_path(workspace, LAST_RUN), journal.run_id.encode(), durable=True)
            disk.sync_directory(get_state_path(workspace))
        journal.begin_transaction(transaction)
        for update in updates:
            # The user's editor takes no lock, so verify again immediately before the replacement.
            before = update.entry.before
            if hash_file(update.file) != before or hash_file(journal.get_backup_path(update.entry)) != before:
                raise ConflictError([update.change.path])
            if update.entry.after is None:
                update.file.unlink()
            else:
                disk.move_file(_get_staged_path(journal, update.entry), update.file)
        disk.sync_parents([*parents, *(update.file for update in updates)])
        journal.commit_transaction()
    except (ConflictError, OSError):
        _roll_back(journal, transaction)
        raise


def _recover_locked(workspace: Path) -> None:
    if not (run_id := _read_last_run_id(workspace)):
        return
    journal = Journal(workspace, run_id)
    if (transaction := journal.read_uncommitted()) is None:
        return
    files = {entry: journal.resolve_path(entry.path) for entry in transaction.files}
    is_staged = any(_get_staged_path(journal, entry).exists() for entry in files)
    if is_staged or any(hash_file(file) == entry.before for entry, file in files.items()):
        _roll_back(journal, transaction)
    else:
        disk.sync_parents([*files.values(), *map(journal.resolve_path, transaction.folders)])
        journal.commit_transaction()


def _roll_back(journal: Journal, transaction: Transaction) -> None:
    """Restore the originals, except files that the user changed since. Idempotent; needs no free space."""
    files = {entry: journal.resolve_path(entry.path) for entry in reversed(transaction.files)}
    for entry, file in files.items():
        disk.remove_cross_device_temp_file(_get_staged_path(journal, entry), file)
        if hash_file(file) != entry.after:
            continue
        if entry.before is None:
            file.unlink()
        elif hash_file(journal.get_backup_path(entry)) == entry.before:
            disk.move_file(journal.get_backup_path(entry), file)
    disk.remove_empty_directories(map(journal.resolve_path, transaction.folders))
    disk.sync_parents(files.values())
    journal.abort_transaction()
    _discard_files(journal, [entry for entry, file in files.items() if hash_file(file) == entry.before])


def _discard_files(journal: Journal, entries: Iterable[Entry]) -> None:
    for entry in entries:
        for file in (_get_staged_path(journal, entry), journal.get_backup_path(entry)):
            with suppress(OSError):
                file.unlink()


def _remove_empty_parents(workspace: Path, deleted: Path) -> None:
    """Remove the empty parents of `deleted`, except private ones, which undo would recreate as public."""
    with suppress(OSError), lock_directory(ensure_state_directory(workspace)):
        for parent in deleted.relative_to(workspace).parents[:-1]:
            if (mode := get_file_mode(workspace / parent)) is not None:
                if not mode & stat.S_IROTH:
                    return
                (workspace / parent).rmdir()


def _get_staged_path(journal: Journal, entry: Entry) -> Path:
    return get_state_path(journal.workspace, STAGING, entry.name)


def _read_last_run_id(workspace: Path) -> str:
    file = get_state_path(workspace, LAST_RUN)
    return file.read_text(errors="replace") if file.is_file() else ""
