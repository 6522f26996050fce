"""Calls the manager outside a step, through its host's queue so that the slot limit applies."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Literal

from crew.cluster.engine_router import EngineRouter, RoutingRequest
from crew.engines.call import EngineError, ErrorKind, Reply, Request, StreamCallback
from crew.settings.schema import Engine, Role
from crew.state.connection import Connection
from crew.state.engine_rpc import EngineRequest, request_engine
from crew.state.run_store import RunStore
from crew.workflow.backoff import compute_backoff_seconds
from crew.workflow.events import ModelCalled
from crew.workflow.job import EngineErrorCounts
from crew.workflow.spec import RunSpec

MAX_RATE_LIMIT_WAITS = 5  # fewer than a step's, since the user is waiting


class ManagerClient:
    """A Caller for a healthy manager engine. The constructor raises ParkedError if there is none."""

    def __init__(
        self,
        connection: Connection,
        spec: RunSpec,
        engines: dict[str, Engine],
        role: Literal["planner", "proposer"],
        record: Callable[[ModelCalled], object],
        notify: Callable[[str], None],
    ) -> None:
        self._connection, self._spec, self._role, self._record = connection, spec, role, record
        router = EngineRouter(connection, spec, lambda notice: notify(notice.text))
        router.poll_fleet()
        paid_allowed = spec.settings.run.max_paid_tokens > 0
        request = RoutingRequest(
            Role.MANAGER, engines, EngineErrorCounts(), paid_allowed=paid_allowed, even_if_busy=True
        )
        while not (name := router.choose_engine(request)):
            time.sleep(0.02)
            router.poll_fleet()
        health = router.get_health(name)
        assert health
        self._name, self._configured = name, engines[name]
        self.engine = engines[name].apply_server_info(health.model, health.window)

    def __call__(self, request: Request, watch: StreamCallback | None = None) -> Reply:
        run = RunStore(self._connection, self._spec.id)
        engine_request = EngineRequest(self._configured, self._spec.id, request)
        max_retries = {
            ErrorKind.RATE_LIMITED: MAX_RATE_LIMIT_WAITS,
            ErrorKind.SERVER_ERROR: self._spec.settings.run.max_transport_retries,
        }
        retry_counts: Counter[ErrorKind] = Counter()
        while True:
            response = request_engine(self._connection, engine_request, run.is_cancelled_while_stopping)
            reply, message = response.reply, response.message
            self._record(ModelCalled.from_call(self._role, self._name, self.engine, request, reply, message))
            if reply:
                return reply
            kind = response.fault or ErrorKind.SERVER_ERROR
            if retry_counts[kind] >= max_retries.get(kind, 0):
                raise EngineError(kind, message)
            time.sleep(compute_backoff_seconds(kind, retry_counts[kind], response.retry_after))
            retry_counts[kind] += 1
