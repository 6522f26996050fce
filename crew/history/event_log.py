"""`.crew/run_log.jsonl`: the events of the latest run, one per line."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from crew.atomic import append_lines
from crew.errors import CrewError
from crew.history.snapshot import STATE_FILE, Snapshot, read_snapshot
from crew.workflow.events import LOG_VERSION, Event, RunStarted, parse_event
from crew.workspace.state_directory import ensure_state_directory, get_state_path, require_version

LOG_FILE = "run_log.jsonl"
CONSOLE_FILE = "run_console.log"
DATABASE_FILE = "run_log.db"
DATABASE_FILES = (DATABASE_FILE, f"{DATABASE_FILE}-wal", f"{DATABASE_FILE}-shm")


def get_log_path(workspace: Path) -> Path:
    return get_state_path(workspace, LOG_FILE)


def append_events(workspace: Path, events: Sequence[Event]) -> int:
    """Append `events` atomically, and return the log's new size in bytes."""
    lines = "".join(event.model_dump_json() + "\n" for event in events)
    with (file := get_log_path(workspace)).open("a+b") as log:
        fcntl.flock(log, fcntl.LOCK_EX)  # `crew plan` logs its calls during a run, too
        length = _truncate_partial_line(log)
        try:
            return append_lines(file, lines.encode())
        except OSError:
            log.truncate(length)  # leave no partial batch on a full disk: the caller retries it
            raise


def _truncate_partial_line(log: BinaryIO) -> int:
    """Truncate a partial last line, whose event will be written again. Return the new size."""
    end = length = log.seek(0, os.SEEK_END)
    while end and os.pread(log.fileno(), 1, end - 1) != b"\n":
        start = max(0, end - 65536)
        end = start + os.pread(log.fileno(), end - start, start).rfind(b"\n") + 1
    if end < length:
        log.truncate(end)
    return end


def archive_run(workspace: Path, run_id: str) -> None:
    """Move the latest run's log and state files to `.crew/runs/<run_id>/`."""
    for name in (LOG_FILE, *DATABASE_FILES, CONSOLE_FILE, STATE_FILE):
        if (file := get_state_path(workspace, name)).exists():
            file.replace(ensure_state_directory(workspace, "runs", run_id) / name)


class LogReader:
    """Reads a log that may still be growing. Each iteration continues from `offset`."""

    def __init__(self, file: Path, offset: int = 0) -> None:
        self._file = file
        self.offset = offset
        self.event_offset = offset  # offset of the last event yielded
        self.line = b""  # raw line of the last event yielded

    def __iter__(self) -> Iterator[Event]:
        if not self._file.exists():
            return
        with self._file.open("rb") as log:
            log.seek(self.offset)
            for line in log:
                if not line.endswith(b"\n"):
                    return
                self.event_offset, self.line = self.offset, line
                self.offset += len(line)
                try:
                    event = parse_event(line)
                except ValidationError:
                    continue  # skip a corrupt line
                if isinstance(event, RunStarted) and event.version > LOG_VERSION:
                    require_version(line, LOG_VERSION, self._file)
                yield event


def read_event_at(file: Path, offset: int) -> Event | None:
    """Read the event at `offset`. Return None if the log was replaced since the offset was taken."""
    log = LogReader(file, offset)
    event = next(iter(log), None)
    return event if log.event_offset == offset else None


def read_latest_run(workspace: Path) -> Snapshot | None:
    """Read the state file, and apply the events that were logged after it was saved."""
    snapshot = read_snapshot(get_state_path(workspace, STATE_FILE))
    if snapshot and not snapshot.ending:
        log = LogReader(get_log_path(workspace), snapshot.log_bytes)
        for event in log:
            snapshot.apply_event(event)
        snapshot.log_bytes = log.offset
    return snapshot


def require_run(workspace: Path) -> Snapshot:
    if snapshot := read_latest_run(workspace):
        return snapshot
    raise CrewError(f"No run has been started in {workspace}.", "Use `crew run`, or check --workspace.")
