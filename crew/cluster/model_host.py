"""A model worker's state for its one server: the slots, and each engine's health and circuit."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from crew.abort import AbortSignal
from crew.engines.call import EngineError, ErrorKind, Health, Message, Reply, Request, StreamCallback
from crew.engines.circuit import Circuit
from crew.engines.claims import verify_claims
from crew.engines.client import probe_engine, request_completion
from crew.engines.slot_count import get_configured_slots
from crew.engines.slots import Slot, SlotLimiter
from crew.settings.schema import Engine
from crew.state.connection import RedisError, connect_from_environment
from crew.state.fleet_store import FleetStore, compute_engine_id

PERMANENT_ERROR_SECONDS = 60  # how long a permanent error blocks calls to its engine
SUCCESS_WRITE_SECONDS = 0.2  # minimum interval between writes of `last_success` to Redis
_TEST_REQUEST = Request((Message("user", "Say OK."),), max_tokens=16, temperature=0)


@dataclass(slots=True)
class _EngineState:
    circuit: Circuit
    health: Health | None = None
    verification: Health | None = None  # the result of verifying its claims
    verification_lock: threading.Lock = field(default_factory=threading.Lock)
    # A server may list its models and still reject calls, so a probe does not clear a call's error.
    permanent_error: Health | None = None
    blocked_until: float = 0


class ModelHost:
    def __init__(self) -> None:
        self.limiter = SlotLimiter()
        self._fleet = FleetStore(connect_from_environment())
        self._lock = threading.RLock()
        self._states: dict[str, _EngineState] = {}

    def acquire_slot(
        self, engine: Engine, urgent: bool, abort: AbortSignal, owner: str = ""
    ) -> AbstractContextManager[Slot]:
        return self.limiter.acquire_slot(get_configured_slots(engine), urgent, abort, engine.timeout, owner)

    def acquire_idle_slot(self, engine: Engine, reserved: int) -> AbstractContextManager[Slot | None]:
        return self.limiter.acquire_idle_slot(get_configured_slots(engine), reserved, engine.timeout)

    def probe_engine(
        self, engine: Engine, key: str | None, *, is_first_probe: bool = False, prove: bool = False
    ) -> Health:
        """Probe the server, and publish the engine's health to every run."""
        state = self._get_state(engine)
        if is_first_probe:
            state.blocked_until = 0
            if state.verification and state.verification.fault:
                state.verification = None
        was_unreachable = state.health and state.health.fault is ErrorKind.UNREACHABLE
        health = self._probe_server(engine, key)
        if not health.fault:
            self.limiter.set_server_slots(health.slots)
            if is_first_probe or was_unreachable:
                self._close_circuit(engine)
        health = self._publish_health(engine, health)
        is_unverified = engine.claims and not (health.fault or health.proven)
        if prove and is_unverified and state.verification_lock.acquire(blocking=False):
            try:
                health = self._publish_health(engine, self._verify_claims(engine, key, health))
            finally:
                state.verification_lock.release()
        return health

    def probe_privately(self, engine: Engine, key: str | None, abort: AbortSignal, *, prove: bool) -> Health:
        """Probe with a `key` that runs may not have, and publish no health. With `prove`, call the model."""
        health = self._probe_server(engine, key)
        if health.fault or not prove:
            return health
        state = self._get_state(engine)
        if state.permanent_error or state.circuit.is_open:
            try:
                self._send_test_call(engine, key, health, abort, _TEST_REQUEST)
            except EngineError as error:
                return replace(health, fault=error.kind, message=error.message)
            self._close_circuit(engine)
        return verify_claims(engine, health, partial(self._send_test_call, engine, key, health, abort))

    def resolve_engine(self, engine: Engine, key: str | None) -> Engine:
        """Return `engine` with the model and window that its server reports."""
        health = self._get_state(engine).health
        if not health or health.fault:
            health = self.probe_engine(engine, key)
        if health.fault:
            raise EngineError(health.fault, health.message)
        return engine.apply_server_info(health.model, health.window)

    def admit_call(self, engine: Engine) -> bool:
        """Return False while the engine's circuit is open, except for its one trial call."""
        now = time.time()
        return self._update_circuit(engine, lambda circuit: circuit.start_call(now)).allows_call(now)

    def call_engine(
        self,
        engine: Engine,
        request: Request,
        key: str | None,
        abort: AbortSignal,
        watch: StreamCallback | None,
    ) -> Reply:
        served, state = self.resolve_engine(engine, key), self._get_state(engine)
        try:
            reply = request_completion(served, request, key=key, abort=abort, watch=watch)
        except EngineError as error:
            self._record_error(engine, Health(served.model, fault=error.kind, message=error.message))
            raise
        if time.time() >= state.blocked_until:
            state.permanent_error = None
        now, circuit = time.time(), state.circuit
        if circuit.failures or now - (circuit.last_success or 0) > SUCCESS_WRITE_SECONDS:
            self._update_circuit(engine, lambda circuit: circuit.record_success(now))
        return reply

    def _record_error(self, engine: Engine, health: Health) -> None:
        if health.fault and health.fault.is_permanent:
            state = self._get_state(engine)
            state.permanent_error, state.blocked_until = health, time.time() + PERMANENT_ERROR_SECONDS
        if health.fault and (health.fault.is_permanent or health.fault is ErrorKind.UNREACHABLE):
            self._publish_health(engine, health)
        if health.fault in (ErrorKind.SERVER_ERROR, ErrorKind.UNREACHABLE):
            self._update_circuit(engine, lambda circuit: circuit.record_failure(time.time()))
        if health.fault is ErrorKind.RATE_LIMITED:
            self.limiter.record_overload()

    def _probe_server(self, engine: Engine, key: str | None) -> Health:
        health, previous = probe_engine(engine, key), self._get_state(engine).health
        # A server at full load may be slow to answer a probe; its calls are the better evidence.
        is_slow = health.fault in (ErrorKind.SERVER_ERROR, ErrorKind.RATE_LIMITED) and self.limiter.busy
        return previous if is_slow and previous and not previous.fault else health

    def _verify_claims(self, engine: Engine, key: str | None, health: Health) -> Health:
        call = partial(self._send_test_call, engine, key, health, AbortSignal())
        verification = verify_claims(engine, health, call)
        if verification.fault in (None, ErrorKind.FALSE_CLAIM):
            self._get_state(engine).verification = verification
        else:
            self._record_error(engine, verification)
        return verification

    def _send_test_call(
        self, engine: Engine, key: str | None, health: Health, abort: AbortSignal, request: Request
    ) -> Reply:
        with self.acquire_slot(engine, True, abort):
            served = engine.apply_server_info(health.model, health.window)
            return request_completion(served, request, key=key, abort=abort)

    def _publish_health(self, engine: Engine, health: Health) -> Health:
        """Merge the last permanent error and the verified claims into `health`, and store it."""
        with self._lock:
            state = self._get_state(engine)
            verified = state.verification
            if not health.fault and state.permanent_error and time.time() < state.blocked_until:
                health = state.permanent_error
            elif not health.fault and verified and verified.model == health.model:
                health = replace(
                    health, proven=verified.proven, fault=verified.fault, message=verified.message
                )
            state.health = health
            with suppress(RedisError):  # the next probe publishes it
                self._fleet.set_health(engine, health)
        return health

    def _get_state(self, engine: Engine) -> _EngineState:
        identity = compute_engine_id(engine)
        with self._lock:
            if identity not in self._states:
                circuit = Circuit()
                with suppress(RedisError):  # an open circuit survives a worker restart
                    circuit = self._fleet.get_engine_states({identity: engine})[identity][1]
                self._states[identity] = _EngineState(circuit)
            return self._states[identity]

    def _close_circuit(self, engine: Engine) -> None:
        self._update_circuit(engine, lambda circuit: Circuit(last_success=circuit.last_success))

    def _update_circuit(self, engine: Engine, change: Callable[[Circuit], Circuit]) -> Circuit:
        """Apply `change` to the engine's circuit. Return the previous circuit."""
        with self._lock:  # held while it is stored, or an older state could overwrite a newer
            state = self._get_state(engine)
            before, state.circuit = state.circuit, change(state.circuit)
            if state.circuit is not before:
                with suppress(RedisError):  # a failed write must not lose a reply
                    self._fleet.set_circuit(engine, state.circuit)
        return before


host = ModelHost()
