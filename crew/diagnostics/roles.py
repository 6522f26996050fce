"""Reports which engines a run would select for each role now."""

from dataclasses import dataclass, replace

from crew.diagnostics.engine_status import EngineStatus
from crew.engines.call import Health
from crew.engines.circuit import Circuit
from crew.engines.selection import Candidate, SelectionCriteria, filter_engines, get_preferred_tier
from crew.settings.schema import Role
from crew.workflow.spec import RunSpec


@dataclass(frozen=True, slots=True)
class RoleAssignment:
    role: str  # "intern", "manager", or "auditor" of the intern's work
    ok: bool
    engines: list[str]
    note: str = ""


def assign_roles(spec: RunSpec, engine_statuses: list[EngineStatus]) -> list[RoleAssignment]:
    statuses = {status.name: status for status in engine_statuses}
    fleet = {
        name: engine.model_copy(update={"model": statuses[name].model}) for name, engine in spec.pool.items()
    }
    paid_allowed = spec.settings.run.max_paid_tokens > 0

    def assign_role(title: str, role: Role, author: str | None = None) -> RoleAssignment:
        eligible = filter_engines(fleet, role, excluded_model=author)
        healthy = [
            Candidate(name, engine, True, Health(engine.model), Circuit(), True)
            for name, engine in eligible.items()
            if statuses[name].ok
        ]
        tier, reasons = get_preferred_tier(healthy, SelectionCriteria(role, 0, paid_allowed=paid_allowed))
        reasons |= {name: statuses[name].fault for name in eligible if not statuses[name].ok}
        notes = ["paid"] if tier and tier[0].engine.tier == "paid" else []
        notes += [f"not {name}: {reason}" for name, reason in reasons.items()]
        return RoleAssignment(title, bool(tier), [tier_engine.name for tier_engine in tier], "; ".join(notes))

    intern, manager = assign_role("intern", Role.INTERN), assign_role("manager", Role.MANAGER)
    authors = sorted({fleet[name].model for name in intern.engines or filter_engines(fleet, Role.INTERN)})
    auditors = []
    for author in authors:
        title = "auditor" if len(authors) == 1 else f"auditor of {author}"
        if filter_engines(fleet, Role.MANAGER, excluded_model=author):
            auditors.append(assign_role(title, Role.MANAGER, author))
        elif spec.settings.run.self_audit:
            auditors.append(replace(manager, role=title, note="it audits its own work: director must review"))
        else:
            note = "no other model is configured: director must review"
            auditors.append(RoleAssignment(title, True, [], note))
    return [intern, manager, *auditors]
