"""Copies a run's events from Redis to the log at once, and to the state file periodically."""

import time
from collections.abc import Iterable
from contextlib import suppress

from crew.history.event_log import CONSOLE_FILE, append_events, get_log_path, require_run
from crew.history.log_index import LogIndex
from crew.reports.event_summary import summarize_event, summarize_run
from crew.state.run_store import RunStore
from crew.text import escape_controls
from crew.workflow.events import Event, RunEnded
from crew.workflow.outcome import RunResult
from crew.workflow.spec import RunSpec
from crew.workspace.state_directory import get_state_path

SAVE_INTERVAL_SECONDS = 0.6


class EventRecorder:
    """Redis keeps each event until the state file has it, so a new recorder can replace a killed one."""

    def __init__(self, run: RunStore, spec: RunSpec) -> None:
        self._run, self._workspace = run, spec.workspace
        self.snapshot = require_run(spec.workspace)
        self._last_stream_id = self._saved_stream_id = self.snapshot.last_event
        self._saved_at = time.monotonic()
        self._index = LogIndex(get_log_path(spec.workspace))

    def read_events(self, timeout_seconds: float = 0) -> list[Event]:
        events, stream_id = self._run.read_events(self._last_stream_id, timeout_seconds)
        self.record_events(*events)
        self._last_stream_id = stream_id  # only now, so that a full disk skips no event
        self._index.index_new_lines(self.snapshot.log_bytes)
        is_unsaved = self._last_stream_id != self._saved_stream_id
        if is_unsaved and time.monotonic() - self._saved_at > SAVE_INTERVAL_SECONDS:
            self.snapshot.save_state(self._workspace)
            self._run.trim_events(self._last_stream_id)
            self._saved_stream_id, self._saved_at = self._last_stream_id, time.monotonic()
        return events

    def record_events(self, *events: Event) -> None:
        """Log and apply `events`. The scheduler's own events do not pass through Redis."""
        if events:
            self.snapshot.log_bytes = append_events(self._workspace, events)
            self._saved_stream_id = ""
        for event in events:
            self.snapshot.apply_event(event)
        self._write_console(line for event in events for line in summarize_event(event))

    def record_result(self, ending: RunResult) -> None:
        if not self.snapshot.ending:
            self.record_events(RunEnded(ending=ending))
            self._write_console(summarize_run(self.snapshot, is_live=False))
        self.snapshot.save_state(self._workspace)
        self._index.index_remaining()

    def _write_console(self, lines: Iterable[str]) -> None:
        """Append the terminal output to the console file, for a detached run."""
        if text := "".join(f"{line}\n" for line in lines):
            file = get_state_path(self._workspace, CONSOLE_FILE)
            with suppress(OSError), file.open("a", encoding="utf-8") as console:  # the log has every event
                console.write(escape_controls(text))
