"""Measures an engine through its own worker, which holds its key and may be on another machine."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from crew.cluster.worker_session import build_session_spec, open_worker_session, wait_for_workers
from crew.context import WorkspaceContext
from crew.diagnostics.engine_status import get_engine_statuses, get_remediation
from crew.engines import tuning
from crew.engines.call import EngineError, ErrorKind, Reply, Request
from crew.engines.selection import find_local_intern, validate_engine_names
from crew.engines.slot_count import get_configured_slots
from crew.errors import CrewError, ExitCode
from crew.settings.schema import Engine
from crew.state.engine_rpc import EngineRequest, request_engine
from crew.workflow.queues import get_gpu_queue


@dataclass(frozen=True, slots=True)
class TuningResult:
    engine: str
    model: str
    server: str
    curve: list[tuning.CurvePoint]
    best_slots: int
    advice: list[str]


def tune_engine(
    workspace_context: WorkspaceContext,
    name: str = "",
    *,
    max_slots: int = tuning.MAX_TUNING_SLOTS,
    reply_tokens: int = tuning.REPLY_TOKENS,
    on_point: Callable[[tuning.CurvePoint], None] = lambda point: None,
) -> TuningResult:
    """Measure the engine `name`, or the first local intern, at up to `max_slots` slots. Change no setting."""
    name = _resolve_engine_name(name, workspace_context.settings.fleet)
    spec = build_session_spec(workspace_context, (name,))
    engine, points, notes, prefix = spec.pool[name], [], [], f"{name} cannot be tuned:"
    with open_worker_session(spec) as connection:
        workers = wait_for_workers(connection, spec, [get_gpu_queue(engine)])
        [status] = get_engine_statuses(connection, spec, workers, prove=False)
        if not status.ok:
            raise CrewError(f"{prefix} {status.fault}", status.cure, ExitCode.MISCONFIGURED)
        if status.busy:
            raise CrewError(f"The server of {name} is busy.", "Tune it when no run is using it.")

        def call_engine(request: Request, slots: int, cancelled: threading.Event) -> Reply:
            engine_request = EngineRequest(engine.model_copy(update={"slots": slots}), spec.id, request)
            response = request_engine(connection, engine_request, cancelled.is_set)
            if not response.reply:
                raise EngineError(response.fault or ErrorKind.SERVER_ERROR, response.message)
            return response.reply

        try:
            for point in tuning.measure_curve(
                call_engine, timeout=engine.timeout, max_slots=max_slots, reply_tokens=reply_tokens
            ):
                points.append(point)
                on_point(point)
        except EngineError as error:
            reason = f"{error.kind} ({error.message})"
            if not points:
                remediation = get_remediation(error.kind, engine)
                raise CrewError(f"{prefix} {reason}", remediation, ExitCode.MISCONFIGURED) from None
            last = points[-1].slots
            notes = [f"At {2 * last} at once a call failed: {reason}. Set its `slots` to {last}."]
    reported = status.slots if status.slots_from == "server" else None
    advice = notes or tuning.build_advice(points, status.server, reported, get_configured_slots(engine))
    return TuningResult(name, status.model, status.server, points, tuning.find_best_slots(points), advice)


def _resolve_engine_name(name: str, fleet: dict[str, Engine]) -> str:
    if not (engine_name := name or find_local_intern(fleet)):
        cause = "A paid engine is tuned only when it is named."
        raise CrewError(cause, f"Name one of {', '.join(fleet)}.", ExitCode.MISCONFIGURED)
    validate_engine_names(fleet, [engine_name])
    return engine_name
