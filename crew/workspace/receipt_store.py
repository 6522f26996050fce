"""Stores receipts in an append-only file, with an archive of superseded ones."""

import threading
import time
from bisect import insort
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from crew.atomic import append_lines, lock_directory, write_atomically
from crew.workspace.files import get_stamp
from crew.workspace.listing import select_matches
from crew.workspace.paths import PathError, clean_path, resolve_write_path
from crew.workspace.state_directory import ensure_state_directory, get_state_path, require_version

VERSION = 1
RECEIPTS = "receipts"
CURRENT = "current.jsonl"
ARCHIVE = "replaced.jsonl"
MIN_SUPERSEDED_TO_COMPACT = 100


@dataclass(frozen=True, slots=True)
class Receipt:
    version: Annotated[int, Field(le=VERSION)]
    text: str  # the hash of the step's text
    run_id: str
    at: int  # nanoseconds
    key: str
    id: int
    item: str | None
    parts: int
    review: str
    skills: str
    reads: dict[str, str]
    writes: dict[str, tuple[str | None, str | None]]  # hashes before and after


_RECEIPT = TypeAdapter(Receipt)


def append_receipt(workspace: Path, receipt: Receipt) -> None:
    directory = ensure_state_directory(workspace, RECEIPTS)
    file = get_state_path(workspace, RECEIPTS, CURRENT)
    with lock_directory(directory):
        # At most one fsync per second: a receipt lost in a power failure only reruns its step.
        is_recently_synced = file.exists() and int(file.stat().st_mtime) == int(time.time())
        append_lines(file, _encode_lines([receipt]), durable=not is_recently_synced)


def drop_run(workspace: Path, run_id: str) -> None:
    """Delete the receipts of `run_id`, and restore those that they superseded."""
    current, archive = (get_state_path(workspace, RECEIPTS, name) for name in (CURRENT, ARCHIVE))
    if current.is_file():
        with lock_directory(current.parent):
            history = _sort_by_time([*_read_receipts(archive), *_read_receipts(current)])
            kept_receipts = (entry for entry in history if entry.run_id != run_id)
            write_atomically(current, _encode_lines(kept_receipts), durable=True)
            archive.unlink(missing_ok=True)


class ReceiptStore:
    """Reads the current receipts incrementally, oldest first."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._file = get_state_path(workspace, RECEIPTS, CURRENT)
        self._lock = threading.RLock()
        self._seen: tuple[int, ...] = ()
        self._reset_state()

    def _reset_state(self) -> None:
        self._receipts: list[Receipt] = []
        self._offset, self._last_line = 0, b""
        self._written: list[str] = []
        self._indexed = 0

    def list_current(self) -> list[Receipt]:
        """Return the current receipts. The list object stays the same until the file is rewritten."""
        with self._lock:
            if (stamp := get_stamp(self._file)) != self._seen:
                if stamp and self._file.is_file():
                    self._read_appended()
                else:
                    self._reset_state()
                self._seen = stamp
            return self._receipts

    def list_history(self) -> list[Receipt]:
        archived = _read_receipts(get_state_path(self._workspace, RECEIPTS, ARCHIVE))
        return _sort_by_time([*archived, *self.list_current()])

    def find_written_paths(self, patterns: Sequence[str]) -> set[str]:
        """Return the paths that steps wrote and that `patterns` match, including git-ignored ones."""
        with self._lock:
            receipts = self.list_current()
            for receipt in receipts[self._indexed :]:
                for path in receipt.writes:
                    insort(self._written, path)
            self._indexed = len(receipts)
            return set(select_matches(self._written, patterns))

    def compact_file(self, is_in_plan: Callable[[Receipt], bool]) -> None:
        """Archive superseded receipts once they are half of the file. Undo and lineage still read them."""
        if self._find_superseded_ids(is_in_plan):
            with lock_directory(self._file.parent):
                superseded = self._find_superseded_ids(is_in_plan)
                receipts = self.list_current()
                archived = _encode_lines(entry for entry in receipts if id(entry) in superseded)
                append_lines(get_state_path(self._workspace, RECEIPTS, ARCHIVE), archived, durable=True)
                encoded_lines = _encode_lines(entry for entry in receipts if id(entry) not in superseded)
                write_atomically(self._file, encoded_lines, durable=True)

    def _find_superseded_ids(self, is_in_plan: Callable[[Receipt], bool]) -> set[int]:
        receipts = self.list_current()
        by_text = {(entry.key, entry.text): entry for entry in receipts}
        by_files = {(entry.key, *entry.writes): entry for entry in receipts}
        latest = (
            by_text[entry.key, entry.text] if is_in_plan(entry) else by_files[entry.key, *entry.writes]
            for entry in receipts
        )
        superseded = {id(entry) for entry, last in zip(receipts, latest, strict=True) if entry is not last}
        return superseded if len(superseded) >= max(MIN_SUPERSEDED_TO_COMPACT, len(receipts) / 2) else set()

    def _read_appended(self) -> None:
        with get_state_path(self._workspace, RECEIPTS, CURRENT).open("rb") as stream:
            stream.seek(self._offset - len(self._last_line))
            if stream.read(len(self._last_line)) != self._last_line:  # it was compacted, or a run was undone
                self._reset_state()
                stream.seek(0)
            lines = [line + b"\n" for line in stream.read().split(b"\n")[:-1]]
        if lines:
            self._receipts += _parse_lines(lines, self._file)
            self._offset += sum(map(len, lines))
            self._last_line = lines[-1]


@lru_cache(maxsize=4)
def get_receipt_store(workspace: Path) -> ReceiptStore:
    """Return the process-wide store, so that a step's cost does not grow with the run's length."""
    return ReceiptStore(workspace)


def is_output(workspace: Path, path: str) -> bool:
    """Return whether `path` is a file that a step may write. Paths in receipts are untrusted."""
    try:
        return clean_path(path) == path and resolve_write_path(workspace, path).is_file()
    except (PathError, OSError):
        return False


def _encode_lines(receipts: Iterable[Receipt]) -> bytes:
    return b"".join(_RECEIPT.dump_json(receipt) + b"\n" for receipt in receipts)


def _read_receipts(file: Path) -> list[Receipt]:
    return _parse_lines(file.read_bytes().splitlines(), file) if file.is_file() else []


def _parse_lines(lines: Iterable[bytes], file: Path) -> list[Receipt]:
    receipts = []
    for line in lines:
        try:
            receipts.append(_RECEIPT.validate_json(line))
        except ValidationError:  # a torn line only reruns its step
            require_version(line, VERSION, file)
    return receipts


def _sort_by_time(receipts: list[Receipt]) -> list[Receipt]:
    return sorted(receipts, key=lambda receipt: receipt.at)
