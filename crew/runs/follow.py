"""Follows a run through its event log, which survives the loss of any worker and of Redis."""

import time
from collections.abc import Iterator
from contextlib import suppress

from crew.cluster import embedded
from crew.context import WorkspaceContext
from crew.errors import CrewError
from crew.history.event_log import LogReader, get_log_path, read_latest_run
from crew.history.snapshot import Snapshot
from crew.state.connection import RedisError
from crew.state.fleet_store import FleetStore
from crew.state.run_store import RunStore
from crew.workflow.events import Event, Notice
from crew.workflow.outcome import LOST, RunResult
from crew.workflow.queues import get_node_name, get_reconciler_name

CHECK_INTERVAL_SECONDS = 0.5
NOTICE_DELAY_SECONDS = 5
REDIS_TIMEOUT_SECONDS = 30  # only for the embedded Redis, which its supervisor restarts immediately


class RunFollower:
    def __init__(self, workspace_context: WorkspaceContext, run: RunStore, snapshot: Snapshot) -> None:
        self.workspace_context, self.run, self.snapshot = workspace_context, run, snapshot
        self._log = LogReader(get_log_path(workspace_context.workspace), snapshot.log_bytes)
        self._started_at = self._checked_at = self._healthy_at = time.monotonic()
        self._is_notified = False

    @property
    def ending(self) -> RunResult:
        assert self.snapshot.ending
        return self.snapshot.ending

    def __iter__(self) -> Iterator[list[Event]]:
        """Yield batches of new events, often empty, until the run has written its report."""
        while True:
            now, notices, has_closed = time.monotonic(), list[Event](), False
            if self.snapshot.ending or now - self._checked_at > CHECK_INTERVAL_SECONDS:
                self._checked_at = now
                has_closed = self._check_closed(notices)
            events = list(self._log)
            for event in events:
                self.snapshot.apply_event(event)
            yield notices + events
            if has_closed:
                break
            time.sleep(0.002 if self.snapshot.ending else 0.01 if now - self._started_at < 2 else 0.04)
        # The state file has fields that no event carries. If the disk was full, only Redis has the result.
        final = read_latest_run(self.workspace_context.workspace)
        if final and final.run_id == self.run.id and final.ending:
            self.snapshot = final
        with suppress(RedisError):
            self.snapshot.ending = self.run.get_result() or self.snapshot.ending
        self.snapshot.ending = self.snapshot.ending or LOST
        self.snapshot.reset_running_steps()

    def _check_closed(self, notices: list[Event]) -> bool:
        """Return whether the run has closed. Append to `notices` if Redis or a worker stays unavailable."""
        settings, problem = self.workspace_context.settings, ""
        unhealthy_seconds = self._checked_at - self._healthy_at
        try:
            if self.run.has_closed():
                return True
            if self.snapshot.ending and unhealthy_seconds < NOTICE_DELAY_SECONDS:
                return False  # it is writing the report
            service_name = get_reconciler_name(get_node_name(settings))
            if settings.redis.url and not FleetStore(self.run.connection).get_workers([service_name]):
                problem = "No worker serves this workspace. Start one with: crew worker --workspace"
            elif not settings.redis.url:
                embedded.connect_or_start(settings)
        except RedisError as error:
            problem = f"Waiting for Redis: {error}"
            if unhealthy_seconds > NOTICE_DELAY_SECONDS:
                if self.snapshot.ending:  # probably stopped by `crew down`
                    return True
                if not settings.redis.url:
                    with suppress(RedisError):
                        embedded.connect_or_start(settings)
        if not problem:
            self._healthy_at, self._is_notified = self._checked_at, False
        elif not settings.redis.url and unhealthy_seconds > REDIS_TIMEOUT_SECONDS:
            raise CrewError(problem, "Check the free space in CREW_HOME, then: crew run --resume")
        elif unhealthy_seconds > NOTICE_DELAY_SECONDS and not self._is_notified:
            self._is_notified = True
            notices.append(Notice(text=problem))
        return False


def follow_run(workspace_context: WorkspaceContext, run: Snapshot) -> RunFollower:
    """Follow an active run that another command submitted."""
    connection = embedded.connect_or_start(workspace_context.settings)
    return RunFollower(workspace_context, RunStore(connection, run.run_id), run)
