"""Queries a run's event log, for `crew log`."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from crew.context import WorkspaceContext
from crew.errors import CrewError, ExitCode
from crew.history.event_log import LogReader, get_log_path, read_event_at
from crew.history.log_index import LogIndex
from crew.history.run_archive import StoredRun, find_stored_run
from crew.runs.request import select_step_keys
from crew.runs.status import get_run_status
from crew.workflow.events import Event, RunEnded, StepsEnded, get_step_keys

KINDS = tuple(kind.model_fields["kind"].default for kind in get_args(Event))
POLL_SECONDS, STATUS_INTERVAL_SECONDS = 0.1, 2


@dataclass(frozen=True, slots=True)
class EventFilter:
    """Criteria for events. An empty set matches everything."""

    steps: frozenset[str] = frozenset()
    kinds: frozenset[str] = frozenset()
    engines: frozenset[str] = frozenset()

    def filter_event(self, event: Event | None) -> Iterator[Event]:
        """Yield `event` if it matches, without the outcomes of unselected steps."""
        if (
            not event
            or (self.kinds and event.kind not in self.kinds)
            or (self.engines and getattr(event, "engine", "") not in self.engines)
            or (self.steps and self.steps.isdisjoint(get_step_keys(event)))
        ):
            return
        if self.steps and isinstance(event, StepsEnded):
            event.outcomes = {key: event.outcomes[key] for key in event.outcomes if key in self.steps}
        yield event


def query_events(
    workspace_context: WorkspaceContext,
    run: str,
    steps: list[str],
    kinds: list[str],
    engines: list[str],
    *,
    follow: bool,
) -> Iterator[Event]:
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        remediation = f"The kinds are {', '.join(KINDS)}."
        raise CrewError(f"--kind {unknown[0]} is unknown.", remediation, ExitCode.USAGE)
    log = get_log_path(workspace_context.workspace)
    try:
        stored = find_stored_run(workspace_context.workspace, run)
    except CrewError:
        if run or not log.exists():
            raise
        stored = None  # the log has only planner calls, or its state file is corrupt
    snapshot = stored.read_state() if stored else None
    keys = select_step_keys(steps, snapshot.steps) if snapshot else steps
    event_filter = EventFilter(frozenset(keys), frozenset(kinds), frozenset(engines))
    log = stored.log_path if stored else log
    index, offsets, offset = LogIndex(log), list[int](), 0
    index.index_remaining()
    if event_filter != EventFilter():
        offsets, offset = index.find_offsets(event_filter.steps, event_filter.kinds, event_filter.engines)
    for match_offset in offsets:
        yield from event_filter.filter_event(read_event_at(log, match_offset))
    events = _follow_log(workspace_context, stored, offset) if follow and stored else LogReader(log, offset)
    for event in events:
        yield from event_filter.filter_event(event)


def _follow_log(workspace_context: WorkspaceContext, stored: StoredRun, offset: int) -> Iterator[Event]:
    """Yield events from `offset` until the run is inactive, even if it wrote no RunEnded."""
    is_live, next_check_at = True, 0.0
    while is_live:
        if time.monotonic() >= next_check_at:
            is_live = stored.is_latest and get_run_status(workspace_context)[1]
            next_check_at = time.monotonic() + STATUS_INTERVAL_SECONDS
        for event in (log := LogReader(stored.log_path, offset)):
            next_check_at = 0 if isinstance(event, RunEnded) else next_check_at
            yield event
        offset = log.offset
        time.sleep(POLL_SECONDS if is_live else 0)
