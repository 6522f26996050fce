"""`.crew/run_log.db`: an SQLite index of the event log.

It is filled only from the log, and a row's id is its line's offset. Indexing is therefore idempotent,
and a stale, corrupt or missing database is rebuilt from the log.
"""

import json
import os
import shutil
import sqlite3
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from crew.errors import CrewError
from crew.history.event_log import DATABASE_FILE, DATABASE_FILES, LogReader
from crew.workflow.events import get_step_keys

DATABASE_VERSION = 2
BATCH_BYTES = 1 << 20
SPARE_BYTES = 64 << 20  # disk space reserved for the run
PAUSE_SECONDS = 1
MAX_REMOVALS = 3
_INDEX_ERRORS = (sqlite3.Error, OSError, CrewError)
# The database is kept after these errors, which are transient or would affect a new one too.
_KEEP_CODES = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_CANTOPEN)


class LogIndex:
    """Best-effort index: its methods never raise and never wait for a lock."""

    def __init__(self, log: Path) -> None:
        self._log, self._file = log, log.with_name(DATABASE_FILE)
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._paused_until = 0.0
        self._removals_left = MAX_REMOVALS
        self._indexed_bytes = -1  # the log's size when it was last fully indexed

    def index_new_lines(self, log_bytes: int) -> None:
        """Index at most one batch of new lines. `log_bytes` is the log's current size."""
        if log_bytes == self._indexed_bytes or time.monotonic() < self._paused_until:
            return
        if (has_more := self._try_index_batch()) is None:
            self._paused_until = time.monotonic() + PAUSE_SECONDS
        elif not has_more:
            self._indexed_bytes = log_bytes

    def index_remaining(self) -> None:
        """Index all remaining lines, and close the database."""
        while self._try_index_batch():
            pass
        self._close_connection()

    def find_offsets(
        self, steps: Collection[str], kinds: Collection[str], engines: Collection[str]
    ) -> tuple[list[int], int]:
        """Return the offsets of the matching events, and the offset up to which the log is indexed."""
        clauses = (
            (steps, "id IN (SELECT id FROM event_steps WHERE step IN (SELECT value FROM json_each(?)))"),
            (kinds, "kind IN (SELECT value FROM json_each(?))"),
            (engines, "engine IN (SELECT value FROM json_each(?))"),
        )
        sql = "".join(f" AND {clause}" for values, clause in clauses if values)
        arrays = [json.dumps(list(values)) for values, _ in clauses if values]
        try:
            database = self._open_connection()
            end = _get_indexed_size(database)
            rows = database.execute(f"SELECT id FROM events WHERE id < ?{sql} ORDER BY id", (end, *arrays))
            return [offset for (offset,) in rows], end
        except _INDEX_ERRORS as error:
            self._delete_if_unusable(error)
            return [], 0
        finally:
            self._close_connection()

    def _try_index_batch(self) -> bool | None:
        """Index one batch. Return whether more may remain, or None if indexing is impossible now."""
        while self._removals_left > 0:
            try:
                return self._index_batch() if shutil.disk_usage(self._log).free > SPARE_BYTES else None
            except _INDEX_ERRORS as error:
                if not self._delete_if_unusable(error):
                    break
        return None

    def _index_batch(self) -> bool:
        with self._open_connection() as database:
            database.execute("BEGIN IMMEDIATE")  # `crew log` may be indexing too
            start = _get_indexed_size(database)
            for event in (log := LogReader(self._log, start)):
                step, engine = getattr(event, "step", "") or None, getattr(event, "engine", "") or None
                row = (log.event_offset, event.at, event.kind, step, engine, log.line[:-1].decode())
                database.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", row)
                links = ((key, log.event_offset) for key in get_step_keys(event))
                database.executemany("INSERT INTO event_steps VALUES (?, ?)", links)
                if log.offset - start > BATCH_BYTES:
                    return True
        return False

    def _open_connection(self) -> sqlite3.Connection:
        with suppress(FileNotFoundError):
            if self._connection and self._file.stat().st_ino == self._inode:
                return self._connection
        self._close_connection()
        if any(self._log.with_name(name).is_symlink() for name in DATABASE_FILES):
            raise sqlite3.DatabaseError("a database file is a symlink")
        self._connection = database = sqlite3.connect(self._file, timeout=0, isolation_level=None)
        self._inode = self._file.stat().st_ino
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if not version:
            database.execute("PRAGMA synchronous = OFF")
            database.execute("PRAGMA journal_mode = WAL")  # readers must not block the writer
            schema = Path(__file__).with_suffix(".sql").read_text()
            database.executescript(f"BEGIN; {schema} PRAGMA user_version = {DATABASE_VERSION}; COMMIT")
        elif version != DATABASE_VERSION or not self._matches_log(database):
            raise sqlite3.DatabaseError("the database does not match the log")
        database.execute("PRAGMA synchronous = NORMAL")
        return database

    def _matches_log(self, database: sqlite3.Connection) -> bool:
        """Check the last row against the log, which a power loss can leave shorter than its index."""
        offset, line = _read_last_row(database)
        with self._log.open("rb") as log:
            return os.pread(log.fileno(), len(line), offset) == line

    def _delete_if_unusable(self, error: Exception) -> bool:
        """Delete the database if `error` indicates corruption or a full disk. Return True if deleted."""
        self._close_connection()
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if not isinstance(error, sqlite3.Error) or code in _KEEP_CODES:
            return False
        # Under a quota the disk reports free space, and a rebuild would exhaust the quota again.
        self._removals_left -= MAX_REMOVALS if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) else 1
        with suppress(OSError):
            for name in DATABASE_FILES:
                self._log.with_name(name).unlink(missing_ok=True)
            return True
        return False

    def _close_connection(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


def _read_last_row(database: sqlite3.Connection) -> tuple[int, bytes]:
    row = database.execute("SELECT id, CAST(event AS BLOB) FROM events ORDER BY id DESC LIMIT 1").fetchone()
    return (row[0], row[1] + b"\n") if row else (0, b"")


def _get_indexed_size(database: sqlite3.Connection) -> int:
    offset, line = _read_last_row(database)
    return offset + len(line)
