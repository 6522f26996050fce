"""Selects an engine for each model stage. If none is usable, decides whether to wait or to park the run."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf

from crew.cluster.monitor import WORKER_TIMEOUT_SECONDS, FleetMonitor
from crew.engines.call import ErrorKind, Health
from crew.engines.selection import (
    Candidate,
    EnginePending,
    NoEligibleEngine,
    SelectedEngine,
    SelectionCriteria,
    select_engine,
)
from crew.errors import CrewError, ExitCode
from crew.settings.schema import Engine, Role
from crew.state.connection import Connection
from crew.state.fleet_store import FleetStore
from crew.step.models import Gate, StepError
from crew.workflow.events import Notice
from crew.workflow.job import EngineErrorCounts
from crew.workflow.queues import get_gpu_queue
from crew.workflow.spec import RunSpec

UNSERVED_NOTICE_SECONDS = 4
RECOVERY_TIMEOUT_SECONDS = 20  # for a previously healthy server; longer than a circuit stays open
MIN_TOKEN_RATIO = 2 / 3  # lower bound of a prompt's actual tokens over its estimate
_Selection = SelectedEngine | EnginePending | NoEligibleEngine


class ParkedError(CrewError):
    def __init__(self, cause: str, remediation: str) -> None:
        super().__init__(cause, remediation, ExitCode.MISCONFIGURED)


@dataclass(frozen=True, slots=True)
class RoutingRequest:
    role: Role
    engines: Mapping[str, Engine]
    errors: EngineErrorCounts
    min_window: int = 0
    paid_allowed: bool = True
    even_if_busy: bool = False
    is_dry_run: bool = False  # only tests that an engine is available; no call follows


class EngineRouter:
    def __init__(self, connection: Connection, spec: RunSpec, notify: Callable[[Notice], object]) -> None:
        self._spec, self._notify = spec, notify
        self._fleet, self._monitor = FleetStore(connection), FleetMonitor(connection, spec)
        self._credits: dict[Role, dict[str, float]] = {role: {} for role in Role}
        self._notified_topics: set[str] = set()
        self._started_at = time.time()
        self.load: Counter[str] = Counter()

    def poll_fleet(self) -> None:
        self._monitor.poll_fleet()

    def get_health(self, name: str) -> Health | None:
        """Return the engine's latest health without an error."""
        return self._monitor.last_good_health.get(name)

    def count_total_slots(self) -> int:
        return self.count_slots(self._spec.pool)

    def count_slots(self, engines: Mapping[str, Engine]) -> int:
        by_host = {engine.host: self._monitor.get_slot_count(name) for name, engine in engines.items()}
        return sum(by_host.values())

    def has_worker(self, queue: str) -> bool:
        """Return whether `queue` has a worker. Raise ParkedError if none has started within the timeout."""
        if (monitor := self._monitor).is_served(queue):
            return True
        self._report_absence(queue)
        if not (monitor.was_served(queue) or monitor.may_be_starting(queue)):
            raise ParkedError(monitor.explain_missing_worker(queue), "Once it runs: crew run --resume")
        return False

    def choose_engine(self, request: RoutingRequest) -> str | None:
        """Return an engine's name, or None to retry later. Raise ParkedError, or StepError for one step."""
        retries = self._spec.settings.run.max_transport_retries
        exhausted = frozenset(name for name, count in request.errors.by_engine.items() if count > retries)
        choice = self._select_candidate(request, exhausted)
        if isinstance(choice, SelectedEngine):
            if not request.even_if_busy:
                self._credits[request.role] = choice.credits
            if choice.paid_reason and not request.is_dry_run:
                text = f"Work goes to the paid engine {choice.name}, because {choice.paid_reason}."
                self._notify_once(text, choice.name, is_persistent=True)
            return choice.name
        for queue in map(get_gpu_queue, request.engines.values()):
            if not self._monitor.is_served(queue):
                self._report_absence(queue)
        if isinstance(choice, NoEligibleEngine):
            self._handle_no_engine(request, exhausted, choice.reasons)
        else:
            self._handle_wait(request, choice)
        return None

    def _select_candidate(self, request: RoutingRequest, exhausted: frozenset[str]) -> _Selection:
        """Relax `min_window`, which is an estimate, before choosing a paid engine. Drop it before parking."""
        candidates = [self._build_candidate(name, request) for name in request.engines]

        def select_for_window(min_window: int) -> _Selection:
            criteria = SelectionCriteria(
                request.role, time.time(), None, min_window, exhausted, request.paid_allowed
            )
            return select_engine(candidates, criteria, self._credits[request.role])

        choice = select_for_window(request.min_window)
        if request.min_window and (isinstance(choice, NoEligibleEngine) or choice.paid_reason):
            choice = select_for_window(int(MIN_TOKEN_RATIO * request.min_window))
        return select_for_window(0) if request.min_window and isinstance(choice, NoEligibleEngine) else choice

    def _build_candidate(self, name: str, request: RoutingRequest) -> Candidate:
        engine, monitor = request.engines[name], self._monitor
        queue, (health, circuit) = get_gpu_queue(engine), monitor.engine_states[name]
        if not monitor.is_served(queue):
            return Candidate(name, engine, monitor.may_be_starting(queue), None, circuit, False)
        if engine.tier == "paid":  # a dispatched stage has already passed the token limit check
            is_free = self.load[queue] < monitor.get_slot_count(name)
        else:  # one stage more than the slots waits at the worker, ready for the slot that frees next
            is_free = len(request.engines) == 1 or self.load[queue] <= monitor.get_slot_count(name)
        return Candidate(name, engine, True, health, circuit, is_free or request.even_if_busy)

    def _handle_wait(self, request: RoutingRequest, wait: EnginePending) -> None:
        for name, engine in request.engines.items():
            health = self._monitor.engine_states[name][0]
            if health and health.fault is ErrorKind.RATE_LIMITED:
                self._notify_once(f"{name} is not taking calls yet: {health.message}", f"limited {name}")
            if wait.paid_reason and engine.tier == "paid" and engine.claims:
                text = f"The claims of the paid engine {name} are verified, because {wait.paid_reason}."
                self._notify_once(text, f"claims {name}", is_persistent=True)
                self._monitor.request_verification(name)

    def _handle_no_engine(
        self, request: RoutingRequest, exhausted: frozenset[str], reasons: dict[str, str]
    ) -> None:
        for name in request.engines:
            if name not in exhausted and self._may_recover(name, request):
                text = f"Waiting for {self._describe_engine(name, reasons[name], request)}"
                self._notify_once(text, f"waiting {name}")
                return
        for name in exhausted.intersection(request.engines):
            health, circuit = self._monitor.engine_states[name]
            last_success = circuit.last_success or 0
            if health and not health.fault and last_success > request.errors.since:
                reason = f"{name} answers other steps, but not this one"
                raise StepError(Gate.ENGINE, reason, request.errors.message)
            # Consecutive bad steps also open a circuit. Another step's call shows whether the engine works.
            if circuit.is_open and last_success > self._started_at and self._may_recover(name, request):
                return
        if not any(self.load[get_gpu_queue(engine)] for engine in request.engines.values()):
            lines = [self._describe_engine(name, reasons[name], request) for name in request.engines]
            cause = "\n  ".join([f"No engine can work as the {request.role}:", *lines])
            raise ParkedError(cause, "`crew doctor` shows how to fix each engine. Then: crew run --resume")

    def _may_recover(self, name: str, request: RoutingRequest) -> bool:
        engine, monitor = request.engines[name], self._monitor
        health = monitor.engine_states[name][0]
        is_permanent = health and health.fault and health.fault.is_permanent
        if is_permanent or (engine.tier == "paid" and not request.paid_allowed):
            return False
        if not monitor.is_served(get_gpu_queue(engine)):
            return monitor.was_served(get_gpu_queue(engine))
        return time.monotonic() - monitor.last_usable_at.get(name, -inf) < RECOVERY_TIMEOUT_SECONDS

    def _describe_engine(self, name: str, reason: str, request: RoutingRequest) -> str:
        engine = request.engines[name]
        if engine.tier == "paid" and not request.paid_allowed:
            cap = self._spec.settings.run.max_paid_tokens
            reason = f"it is paid, and run.max_paid_tokens ({cap:,}) has been spent; raise it to continue"
        elif not self._monitor.is_served(get_gpu_queue(engine)):
            reason = self._monitor.explain_missing_worker(get_gpu_queue(engine))
        elif name in request.errors.by_engine and request.errors.message not in reason:
            reason += f" ({request.errors.message})"
        return f"{name} ({engine.model or 'any model'} at {engine.endpoint}): {reason}"

    def _report_absence(self, queue: str) -> None:
        if self._spec.is_embedded:
            self._fleet.request_workers([queue])
        delay_seconds = WORKER_TIMEOUT_SECONDS if self._spec.is_embedded else UNSERVED_NOTICE_SECONDS
        if self._monitor.get_seconds_unserved(queue) > delay_seconds:
            self._notify_once(self._monitor.explain_missing_worker(queue), queue)

    def _notify_once(self, text: str, topic: str, *, is_persistent: bool = False) -> None:
        if topic not in self._notified_topics:
            self._notified_topics.add(topic)
            self._notify(Notice(text=text, is_persistent=is_persistent))
