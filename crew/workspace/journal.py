"""A run's write-ahead journal: one line for each transaction, stored next to the backups.

A line is synced without its newline before any file changes. The newline commits the transaction.
"""

import json
import mmap
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter

from crew.errors import CrewError
from crew.workspace.disk import sync_directory
from crew.workspace.paths import PathError, resolve_write_path
from crew.workspace.state_directory import get_state_path, require_version

VERSION = 1
BACKUPS = "backup"
JOURNAL = "journal.jsonl"


@dataclass(frozen=True, slots=True)
class Entry:
    path: str  # with all symlinks resolved
    before: str | None
    after: str | None
    name: str  # the file name of the backup and of the staged content


@dataclass(frozen=True, slots=True)
class Transaction:
    step: str
    files: tuple[Entry, ...]
    folders: tuple[str, ...]  # the directories that it creates
    version: int = VERSION


_TRANSACTION_ADAPTER = TypeAdapter(Transaction)


class Journal:
    def __init__(self, workspace: Path, run_id: str) -> None:
        self.workspace = workspace
        self.run_id = run_id
        self.file = get_state_path(workspace, BACKUPS, run_id, JOURNAL)

    def get_backup_path(self, entry: Entry) -> Path:
        return get_state_path(self.workspace, BACKUPS, self.run_id, entry.name)

    def resolve_path(self, path: str) -> Path:
        """Resolve `path` and validate it again, since a journal may have come with the repository."""
        try:
            return resolve_write_path(self.workspace, path)
        except PathError as error:
            raise CrewError(
                f"{self.file} names a file that cannot be restored: {error}.",
                f"Fix that path. If the journal is not yours, move {self.file.parent} away.",
            ) from None

    def begin_transaction(self, transaction: Transaction) -> None:
        with self.file.open("ab") as stream:
            is_first = stream.tell() == 0
            stream.write(json.dumps(asdict(transaction)).encode())
            stream.flush()
            os.fsync(stream.fileno())
        if is_first:
            for directory in self.file.parents[:4]:
                sync_directory(directory)

    def commit_transaction(self) -> None:
        # No fsync: if a power failure loses the newline, recovery finds every file applied and commits.
        with self.file.open("ab") as stream:
            stream.write(b"\n")

    def abort_transaction(self) -> None:
        if tail := self._read_uncommitted_line():
            os.truncate(self.file, self.file.stat().st_size - len(tail))

    def read_uncommitted(self) -> Transaction | None:
        """Return the uncommitted transaction, if any. A torn line changed no file, and is removed."""
        if tail := self._read_uncommitted_line():
            with suppress(ValueError):
                return self._parse_line(tail)
            self.abort_transaction()
        return None

    def list_transactions(self) -> list[Transaction]:
        try:
            return [self._parse_line(line) for line in self.file.read_bytes().split(b"\n")[:-1]]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except ValueError:
            raise CrewError(
                f"{self.file} is damaged.",
                f"The originals are in {self.file.parent}. Copy them out, then move that directory away.",
            ) from None

    def find_ancestors(self, path: str, sha: str | None) -> set[str | None]:
        """Return `sha`, and each earlier hash of `path` from which only this run's steps led to it."""
        ancestors, quoted_path = {sha}, json.dumps(path).encode()
        lines = self.file.read_bytes().split(b"\n")[:-1] if self.file.is_file() else []
        for transaction in (self._parse_line(line) for line in reversed(lines) if quoted_path in line):
            for entry in transaction.files:
                if entry.path == path:
                    if entry.after != sha:
                        return ancestors
                    ancestors.add(sha := entry.before)
        return ancestors

    def mark_undone(self) -> None:
        os.replace(self.file, self.file.with_name("undone.jsonl"))
        sync_directory(self.file.parent)

    def _read_uncommitted_line(self) -> bytes:
        if not self.file.is_file() or self.file.stat().st_size == 0:
            return b""
        with self.file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return data[data.rfind(b"\n") + 1 :]

    def _parse_line(self, line: bytes) -> Transaction:
        require_version(line, VERSION, self.file)
        return _TRANSACTION_ADAPTER.validate_json(line)


def list_journals(workspace: Path) -> list[Journal]:
    """Return the journals of all runs, the latest first."""
    backups = get_state_path(workspace, BACKUPS)
    names = os.listdir(backups) if backups.is_dir() else []
    return [Journal(workspace, name) for name in sorted(names, reverse=True)]
