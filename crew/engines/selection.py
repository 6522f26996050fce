"""Engine selection: local before paid, then weighted round-robin among those with a free slot."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from crew.engines.call import ErrorKind, Health, is_same_model
from crew.engines.circuit import Circuit
from crew.errors import CrewError, ExitCode
from crew.settings.schema import Engine, Role


@dataclass(frozen=True, slots=True)
class Candidate:
    name: str
    engine: Engine
    served: bool  # by a live worker
    health: Health | None  # None if unknown or stale
    circuit: Circuit
    free: bool


@dataclass(frozen=True, slots=True)
class SelectionCriteria:
    role: Role
    now: float
    excluded_model: str | None = None
    min_window: int = 0
    excluded: frozenset[str] = frozenset()
    paid_allowed: bool = True


@dataclass(frozen=True, slots=True)
class SelectedEngine:
    name: str
    credits: dict[str, float]  # round-robin state for the next selection
    paid_reason: str = ""  # empty for a local engine


@dataclass(frozen=True, slots=True)
class EnginePending:
    """An eligible engine is busy, or its health or claims are not verified yet."""

    paid_reason: str = field(default="", compare=False)  # empty when waiting for a local engine


@dataclass(frozen=True, slots=True)
class NoEligibleEngine:
    reasons: dict[str, str]  # by name, for each engine with the role


def filter_engines(
    fleet: Mapping[str, Engine], role: Role, *, excluded_model: str | None = None
) -> dict[str, Engine]:
    """Return the enabled engines that have `role` and do not run `excluded_model`."""
    in_role = {name: engine for name, engine in fleet.items() if role in engine.roles and engine.enabled}
    return {name: engine for name, engine in in_role.items() if not _is_author(engine.model, excluded_model)}


def find_local_intern(fleet: Mapping[str, Engine]) -> str | None:
    interns = filter_engines(fleet, Role.INTERN)
    return next((name for name, engine in interns.items() if engine.tier == "local"), None)


def validate_engine_names(fleet: Mapping[str, Engine], names: Iterable[str]) -> None:
    for name in names:
        if name not in fleet:
            cause = f"{name} is not an enabled engine in this machine's settings."
            raise CrewError(cause, f"The enabled engines are {', '.join(fleet)}.", ExitCode.MISCONFIGURED)


def select_engine(
    candidates: Iterable[Candidate], criteria: SelectionCriteria, credits: Mapping[str, float]
) -> SelectedEngine | EnginePending | NoEligibleEngine:
    in_role = [c for c in candidates if criteria.role in c.engine.roles]
    tier, reasons = get_preferred_tier(in_role, criteria)
    if not tier:
        return NoEligibleEngine(reasons)
    paid_reason = ""
    if tier[0].engine.tier == "paid":
        local_reasons = "; ".join(f"{c.name}: {reasons[c.name]}" for c in in_role if c.engine.tier == "local")
        paid_reason = local_reasons or f"no local engine has the {criteria.role} role"
    ready = [c for c in tier if c.free and is_ready(c.engine, c.health)]
    if not ready:
        return EnginePending(paid_reason)
    return SelectedEngine(*_pick_round_robin(ready, credits), paid_reason)


def get_preferred_tier(
    in_role: list[Candidate], criteria: SelectionCriteria
) -> tuple[list[Candidate], dict[str, str]]:
    """Return the eligible engines (paid only if none is local), and why each other one is ineligible."""
    reasons = {c.name: reason for c in in_role if (reason := _find_ineligibility(c, criteria))}
    eligible = [c for c in in_role if c.name not in reasons]
    return [c for c in eligible if c.engine.tier == "local"] or eligible, reasons


def is_ready(engine: Engine, health: Health | None) -> bool:
    return bool(health and not health.fault and set(engine.claims) <= set(health.proven))


def _pick_round_robin(ready: list[Candidate], credits: Mapping[str, float]) -> tuple[str, dict[str, float]]:
    """Smooth weighted round-robin: add each weight to its credit, pick the highest, subtract the total."""
    updated = {c.name: credits.get(c.name, 0) + c.engine.weight for c in ready}
    selected = max(updated, key=updated.__getitem__)
    updated[selected] -= sum(c.engine.weight for c in ready)
    return selected, {**credits, **updated}


def _is_author(model: str, author: str | None) -> bool:
    return bool(model and author and is_same_model(model, author))


def _find_ineligibility(candidate: Candidate, criteria: SelectionCriteria) -> str | None:
    engine, health = candidate.engine, candidate.health
    if not engine.enabled:
        return "it is disabled"
    if _is_author(engine.model or (health.model if health else ""), criteria.excluded_model):
        return "its model wrote the work to be audited"
    if engine.tier == "paid" and not criteria.paid_allowed:
        return "it is paid, and paid calls are not allowed now"
    if not candidate.served:
        return "no live worker serves it"
    if health and health.fault not in (None, ErrorKind.RATE_LIMITED):
        return f"{health.fault} ({health.message})" if health.message else str(health.fault)
    if not candidate.circuit.allows_call(criteria.now):
        return f"its last {candidate.circuit.failures} calls failed"
    if candidate.name in criteria.excluded:
        return "it has already failed this step's calls"
    if health and health.window is not None and health.window < criteria.min_window:
        return f"its window is {health.window} tokens, and {criteria.min_window} are required"
    return None
