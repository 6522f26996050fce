"""The console's view model, built from a run's event log in both live and replay mode."""

import math
import time
from collections import deque

from crew.errors import CrewError
from crew.history.event_log import LogReader
from crew.history.run_archive import StoredRun
from crew.history.snapshot import Snapshot
from crew.reports.event_summary import summarize_event
from crew.reports.timeline import Timeline
from crew.reports.transcript import SectionType
from crew.workflow import events
from crew.workflow.outcome import Outcome, Status

MAX_PROGRESS_LINES = 500
_SECTION_TYPES: dict[type, tuple[SectionType, ...]] = {
    events.ModelCalled: (SectionType.PROMPT, SectionType.REPLY),
    events.ToolCalled: (SectionType.TOOLS,),
    events.AttemptEnded: (SectionType.DIFF, SectionType.CHECKS, SectionType.VERDICT),
}


class RunViewModel:
    def __init__(self, record: StoredRun) -> None:
        if not (state := record.read_state()):
            raise CrewError(f"Run {record.run_id} has no state file.", "List its events: crew log --run ID")
        self.record = record
        identity = state.model_dump(include={"run_id", "task", "plan_sha", "plan_file"})
        self.run = Snapshot(**identity, steps=state.build_pending_steps())
        self.timeline = Timeline()
        self.offsets: dict[str, list[int]] = {}  # log offsets of each step's events
        self.latest_steps: dict[str, str] = {}  # by section type, the step of its latest event
        self.progress_lines: deque[tuple[float, str]] = deque(maxlen=MAX_PROGRESS_LINES)
        self.last_event: events.Event | None = None
        self.next_event: events.Event | None = None  # None at the end of the log
        self.offset = 0
        self.revision = 0  # incremented on every change
        self._is_reset = False
        self._is_current_run = False  # a log may begin with events from before this run
        self._loaded_version: object = None

    def apply_events(
        self, *, until: float = math.inf, count: float = math.inf, timeout_seconds: float = math.inf
    ) -> None:
        """Apply at most `count` events with timestamps up to `until`, within `timeout_seconds`."""
        deadline, log = time.monotonic() + timeout_seconds, LogReader(self.record.log_path, self.offset)
        for event in log:
            if isinstance(event, events.RunStarted):
                self._is_current_run = event.run_id == self.run.run_id
            if self._is_current_run:
                if count <= 0 or event.at > until or time.monotonic() > deadline:
                    self.next_event = event
                    return
                self._apply_event(event, log.event_offset)
                count -= 1
            self.offset = log.offset
        self.offset, self.next_event = log.offset, None

    def load_state_file(self) -> None:
        """At the end of the log, load the state file, which also records skips and undos."""
        try:
            file = self.record.state_file
            version = file.stat().st_mtime_ns if self.run.ending else len(self.timeline.executions)
        except FileNotFoundError:  # a new run is archiving this one
            return
        if self.next_event or version == self._loaded_version or not (state := self.record.read_state()):
            return
        self.apply_events()
        if state.log_bytes != self.offset and not (state.ending and self.run.ending):
            self._loaded_version = version if state.log_bytes > self.offset else None
            return
        self.run, self._loaded_version, self._is_reset = state, version, False
        self.revision += 1

    def set_liveness(self, *, is_live: bool) -> None:
        """Reset running steps unless `is_live`: the log of a killed run has no event that ends them."""
        if is_live and self._is_reset:
            self._loaded_version = None
        elif not (is_live or self._is_reset or self.run.ending):
            self.run.reset_running_steps()
            self.revision += 1
        self._is_reset = not is_live

    def is_running(self, key: str) -> bool:
        return key in self.run.steps and self.run.steps[key].status is Status.RUNNING

    def get_elapsed_seconds(self, timestamp: float) -> float:
        """Return the seconds spent in executions up to `timestamp`."""
        executions = self.timeline.executions
        seconds = sum(execution.ended - execution.started for execution in executions)
        is_active = executions and not executions[-1].ending
        return seconds + (max(0, timestamp - executions[-1].ended) if is_active else 0)

    def _apply_event(self, event: events.Event, offset: int) -> None:
        if isinstance(event, events.RunStarted):
            self.run.ending, self.run.undone, self.run.resumed_at = None, False, event.at
            self.run.reset_running_steps()
            self.run.reset_blocked_steps()
        elif isinstance(event, events.StepStarted):  # a retry's edited plan may add steps
            self.run.steps.setdefault(event.step, Outcome(title=event.title))
        self.timeline.apply_event(event, offset)
        if not (isinstance(event, events.RunEnded) and self.run.ending):
            self.run.apply_event(event)
        for line in summarize_event(event):
            self.progress_lines.append((self.get_elapsed_seconds(event.at), line))
        for key in events.get_step_keys(event):
            self.offsets.setdefault(key, []).append(offset)
        for section_type in _SECTION_TYPES.get(type(event), ()):
            self.latest_steps[section_type] = next(iter(events.get_step_keys(event)), "")
        self.last_event = event
        self.revision += 1
