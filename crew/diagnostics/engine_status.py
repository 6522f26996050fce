"""Collects each engine's status from its server, its worker, its circuit and the ledger."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

from crew.cluster.worker_session import find_worker_error
from crew.engines.call import ErrorKind, Health, is_same_model
from crew.engines.circuit import Circuit
from crew.engines.slot_count import resolve_slot_count
from crew.reports.stats import EngineStats, read_stats
from crew.settings.schema import Engine, Role
from crew.state.connection import Connection
from crew.state.engine_rpc import EngineRequest, EngineResponse, request_engine
from crew.state.fleet_store import FleetStore, Workers
from crew.workflow.queues import get_gpu_queue
from crew.workflow.spec import RunSpec

RECENT_RUNS = 50
_PROTOCOLS = {"ollama": "Ollama", "openai": "OpenAI-style", "anthropic": "Anthropic-style"}
_REMEDIATIONS = {
    ErrorKind.UNREACHABLE: "Start its server, find it with `crew init`, or get one with `crew up --model`.",
    ErrorKind.MODEL_ABSENT: "Name a model that the server has, or get one with `crew up --model`.",
    ErrorKind.CREDIT_SPENT: "Add credit, or raise the spend limit, with its provider.",
    ErrorKind.RATE_LIMITED: "Retry later. If it persists, lower its `slots`.",
    ErrorKind.FALSE_CLAIM: "Remove that from its `claims`, or enable the feature in its server.",
}
_DEFAULT_REMEDIATION = "See its server's log, and check that `endpoint` is its chat address."


@dataclass(frozen=True, slots=True)
class EngineStatus:
    name: str
    ok: bool
    server: str
    endpoint: str
    model: str
    roles: tuple[Role, ...]
    tier: str
    window: int | None
    slots: int
    slots_from: str  # "settings", "server" or "measured"
    busy: int
    worker: str  # its machine
    key_variable: str
    key_found: bool
    claims: dict[str, bool | None]  # None if it was not verified
    tokens_a_second: float | None  # of one call, over the ledger's recent runs
    calls_answered: int | None  # percentage, over the ledger's recent runs
    steps_done: int | None
    fault: str = ""
    cure: str = ""

    @property
    def summary(self) -> str:
        return f"{self.model or 'any model'} at {self.endpoint}" + (f": {self.fault}" if self.fault else "")


def get_engine_statuses(
    connection: Connection, spec: RunSpec, workers: Workers, *, prove: bool
) -> list[EngineStatus]:
    cancelled, stats_by_engine = threading.Event(), {}
    with suppress(OSError):  # the ledger is optional
        stats_by_engine = read_stats(spec.settings.run.ledger, RECENT_RUNS).engines

    def get_status(name: str, engine: Engine) -> EngineStatus:
        response, queue = EngineResponse(), get_gpu_queue(engine)
        machine = workers[queue].machine if queue in workers else ""
        if not (error := find_worker_error(spec, workers, queue)):
            probe = EngineRequest(engine, spec.id, prove=prove, is_private=True)
            response = request_engine(connection, probe, cancelled.is_set)
            _, circuit = FleetStore(connection).get_engine_states(spec.pool)[name]
            error = _diagnose_error(engine, response, circuit)
        status = _build_status(name, engine, response, stats_by_engine.get(name))
        return replace(status, worker=machine, ok=not error[0], fault=error[0], cure=error[1])

    with ThreadPoolExecutor(len(spec.pool)) as executor:
        try:
            return list(executor.map(get_status, spec.pool, spec.pool.values()))
        finally:
            cancelled.set()


def _build_status(
    name: str, engine: Engine, response: EngineResponse, stats: EngineStats | None
) -> EngineStatus:
    health = response.health or Health(engine.model)
    if not (stats and is_same_model(stats.model, health.model)):
        stats = EngineStats()
    slots, source = resolve_slot_count(engine, health, response.auto_slots)
    unverified = False if health.fault is ErrorKind.FALSE_CLAIM else None
    return EngineStatus(
        name=name,
        ok=True,
        server=health.server or _PROTOCOLS[engine.protocol],
        endpoint=engine.endpoint,
        model=health.model,
        roles=engine.roles,
        tier=engine.tier,
        window=health.window,
        slots=slots,
        slots_from=source,
        busy=response.busy,
        worker="",
        key_variable=engine.api_key_env,
        key_found=response.had_key,
        claims={claim: claim in health.proven or unverified for claim in engine.claims},
        tokens_a_second=stats.tokens_a_second and round(stats.tokens_a_second, 1),
        calls_answered=stats.calls.percent,
        steps_done=stats.steps.percent,
    )


def _diagnose_error(engine: Engine, response: EngineResponse, circuit: Circuit) -> tuple[str, str]:
    if not (health := response.health):
        return response.message, "See its worker's log."
    if health.fault:
        remediation = get_remediation(health.fault, engine, had_key=response.had_key)
        return f"{health.fault} ({health.message})", remediation
    if not circuit.allows_call(time.time()):
        remediation = "See its server's log. `crew doctor` closes the circuit if its test call succeeds."
        return f"its last {circuit.failures} calls failed, so its circuit is open", remediation
    return "", ""


def get_remediation(kind: ErrorKind, engine: Engine, *, had_key: bool = True) -> str:
    if kind is not ErrorKind.KEY_REFUSED:
        return _REMEDIATIONS.get(kind, _DEFAULT_REMEDIATION)
    if not engine.api_key_env:
        return "Put its key in a variable, and give that variable's name as `api_key_env`."
    if had_key:
        return f"Put a valid key in {engine.api_key_env}."
    return f"Set {engine.api_key_env}: in this shell, or in its worker's if that is on another machine."
