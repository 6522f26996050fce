"""Diffs and reverts the changes of the latest run."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from crew.atomic import lock_directory
from crew.errors import CrewError
from crew.step_key import StepKey
from crew.text import format_list
from crew.workspace import disk
from crew.workspace.diff import format_unified_diff
from crew.workspace.files import UNREADABLE, hash_file
from crew.workspace.journal import Entry, Journal, Transaction, list_journals
from crew.workspace.state_directory import get_state_path
from crew.workspace.transaction import recover_workspace

_MAX_LISTED = 10


@dataclass(frozen=True, slots=True)
class RunChanges:
    run_id: str
    files: tuple[Entry, ...]  # one per path, from before the run to after it
    transactions: tuple[Transaction, ...]

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(entry.path for entry in self.files)


def get_latest_changes(workspace: Path) -> RunChanges | None:
    """Return the changes of the latest run that changed a file and has not been undone."""
    for journal in list_journals(workspace):
        transactions = journal.list_transactions()
        if files := _merge_entries(_list_entries(transactions)):
            return RunChanges(journal.run_id, files, tuple(transactions))
    return None


def iter_diffs(workspace: Path, run_changes: RunChanges, step: str | None = None) -> Iterator[str]:
    """Yield one diff per file, optionally only for `step`. A step's id also selects its items."""
    journal = Journal(workspace, run_changes.run_id)
    entries = _list_entries(run_changes.transactions)
    backups = {(entry.path, entry.before): entry for entry in entries}
    final = {entry.path: entry.after for entry in entries}
    for entry in _merge_entries(_list_entries(run_changes.transactions, step)):
        before, after = journal.get_backup_path(entry), journal.resolve_path(entry.path)
        note = ""
        if hash_file(after) != entry.after:
            if entry.after != final[entry.path] and (later := backups.get((entry.path, entry.after))):
                after = journal.get_backup_path(later)
            else:
                note = f"# {entry.path} was edited after the run; this compares it as it is now\n"
        if entry.before is not None and hash_file(before) != entry.before:
            yield f"# {entry.path}: its backup is missing or damaged, so there is no diff\n"
        else:
            yield note + _diff_files(entry.path, before, after)


def undo_latest_run(workspace: Path) -> RunChanges:
    """Revert the latest run. This needs no free space, and a second call completes an interrupted one."""
    recover_workspace(workspace)
    if get_latest_changes(workspace):
        with lock_directory(get_state_path(workspace)):
            if changes := get_latest_changes(workspace):
                _revert_changes(Journal(workspace, changes.run_id), changes)
                return changes
    raise CrewError("There is nothing to undo: no run has changed a file here.", "Check --workspace.")


def _revert_changes(journal: Journal, changes: RunChanges) -> None:
    created = {journal.resolve_path(path) for item in changes.transactions for path in item.folders}
    files = {entry: journal.resolve_path(entry.path) for entry in changes.files}
    pending = _verify_revertible(journal, files, created)
    try:
        for entry in pending:
            if entry.before is None:
                files[entry].unlink()
        disk.remove_empty_directories(created)
        for entry in pending:
            if entry.before is not None:
                disk.move_file(journal.get_backup_path(entry), files[entry])
        disk.sync_parents([*files.values(), *created])
        journal.mark_undone()
    except OSError as error:
        remediation = "No original is lost. Fix that, and run `crew undo` again."
        raise CrewError(f"Undo could not finish: {error}.", remediation) from None


def _verify_revertible(journal: Journal, files: dict[Entry, Path], created: set[Path]) -> list[Entry]:
    """Return the entries that are not reverted yet. Raise CrewError unless all of them can be."""
    run_paths = {*files.values(), *created}
    hashes = {entry: _hash_entry(file, run_paths) for entry, file in files.items()}
    pending = [entry for entry in files if hashes[entry] != entry.before]
    edited = [entry.path for entry in pending if hashes[entry] != entry.after]
    remediation = f"See `crew diff`. Revert those edits, or restore manually from {journal.file.parent}."
    _reject_paths(edited, "These files were edited after the run", remediation)
    bad_paths = [entry.path for entry in pending if hash_file(journal.get_backup_path(entry)) != entry.before]
    remediation = f"Restore them from version control; the other originals are in {journal.file.parent}."
    _reject_paths(bad_paths, "These backups are missing or damaged", remediation)
    parents = {next(parent for parent in files[entry].parents if parent.is_dir()) for entry in pending}
    read_only = sorted(str(parent) for parent in parents if not os.access(parent, os.W_OK))
    _reject_paths(read_only, "These directories are read-only", "Make them writable.")
    return pending


def _reject_paths(paths: list[str], problem: str, remediation: str) -> None:
    if paths:
        raise CrewError(f"Nothing was undone. {problem}: {format_list(paths, _MAX_LISTED)}.", remediation)


def _hash_entry(file: Path, run_paths: set[Path]) -> str | None:
    """Return the hash of `file`, or None if it is a directory that contains only `run_paths`."""
    if file.is_dir() and run_paths.issuperset(file.rglob("*")):
        return None
    return hash_file(file)


def _list_entries(transactions: Iterable[Transaction], step: str | None = None) -> list[Entry]:
    selected = (item for item in transactions if step is None or StepKey(item.step).matches_selector(step))
    return [entry for transaction in selected for entry in transaction.files]


def _merge_entries(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    net: dict[str, Entry] = {}
    for entry in entries:
        old = net.get(entry.path)
        # If the user edited the file between two steps, undo restores the user's version.
        net[entry.path] = replace(old, after=entry.after) if old and old.after == entry.before else entry
    return tuple(entry for _, entry in sorted(net.items()) if entry.before != entry.after)


def _diff_files(path: str, old_file: Path, new_file: Path) -> str:
    before, after = _read_content(old_file), _read_content(new_file)
    header = f"diff --git a/{path} b/{path}\n"
    if (before is None) != (after is None):
        kind, file = ("new", new_file) if before is None else ("deleted", old_file)
        header += f"{kind} file mode {'100755' if os.access(file, os.X_OK) else '100644'}\n"
    with suppress(UnicodeDecodeError):
        old, new = (None if data is None else data.decode() for data in (before, after))
        if "\0" not in f"{old}{new}":
            return header + format_unified_diff(path, old, new)
    return f"{header}Binary file {path} differs\n"


def _read_content(file: Path) -> bytes | None:
    return None if hash_file(file) in (None, UNREADABLE) else file.read_bytes()
