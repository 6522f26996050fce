"""Polls Redis for the run's liveness, its workers and the reply that is streaming."""

import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from crew.cluster import embedded
from crew.context import WorkspaceContext
from crew.history.lock import is_locked
from crew.state.connection import RedisError
from crew.state.fleet_store import FleetStore, WorkerRegistration
from crew.state.live_replies import PartialReply, fetch_partial_reply
from crew.workflow.queues import get_gpu_queue

POLL_SECONDS, REPLY_TIMEOUT_SECONDS = 0.2, 0.3


@dataclass(frozen=True, slots=True)
class LiveState:
    is_live: bool
    workers: dict[str, WorkerRegistration] = field(default_factory=dict)  # by engine
    partial_reply: PartialReply | None = None


class LiveStatePoller:
    """Polls in a background thread, so that a slow Redis never blocks the UI. Starts no service."""

    def __init__(self, workspace_context: WorkspaceContext) -> None:
        self._settings, self._workspace = workspace_context.settings, workspace_context.workspace
        self.requested_steps: tuple[str, ...] = ()  # steps whose partial reply is requested, by priority
        self.state: LiveState | None = None
        self._spec_run_id = ""
        self._queues: dict[str, str] = {}  # by engine, cached from the spec of that run
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._poll_until_stopped, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _poll_until_stopped(self) -> None:
        while not self._stopped.is_set():
            with suppress(RedisError, OSError):
                self.state = self._fetch_state()
            self._stopped.wait(POLL_SECONDS)

    def _fetch_state(self) -> LiveState:
        if not (run := embedded.find_live_run(self._settings, self._workspace)):
            self._spec_run_id, self._queues = "", {}
            return LiveState(is_locked(self._workspace))  # the scheduler can outlive Redis
        if self._spec_run_id != run.id and (spec := run.load_spec()):
            self._spec_run_id = run.id
            self._queues = {name: get_gpu_queue(engine) for name, engine in spec.pool.items()}
        by_queue = FleetStore(run.connection).get_workers(self._queues.values()) if self._queues else {}
        workers = {name: by_queue[queue] for name, queue in self._queues.items() if queue in by_queue}
        fetch_reply = partial(fetch_partial_reply, run.connection, run.id)
        replies = (fetch_reply(step, REPLY_TIMEOUT_SECONDS) for step in self.requested_steps)
        return LiveState(True, workers, next(filter(None, replies), None))
