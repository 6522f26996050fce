"""Asks the manager to propose a skill from a run's failed attempts."""

from collections import Counter
from collections.abc import Callable, Iterable

from crew.cluster.manager_client import ManagerClient
from crew.cluster.worker_session import build_session_spec, open_worker_session
from crew.context import WorkspaceContext
from crew.engines.call import EngineError, Reply, Request, StreamCallback
from crew.engines.selection import filter_engines
from crew.errors import CrewError
from crew.history.attempt_store import load_attempts
from crew.history.event_log import append_events
from crew.history.snapshot import Snapshot
from crew.runs.edit import edit_latest_run
from crew.runs.planning import make_engine_error, select_managers
from crew.runs.request import select_step_keys
from crew.settings.schema import Role
from crew.skills import proposals
from crew.skills.catalog import load_catalog
from crew.skills.proposer import MAX_EVIDENCE_STEPS, Evidence, generate_proposal
from crew.state.connection import Connection
from crew.state.paid_tokens import get_token_upper_bound, make_limit_error
from crew.step_key import StepKey
from crew.workflow.events import ModelCalled
from crew.workflow.spec import RunSpec

MAX_STEPS_READ = 60
CallRecorder = Callable[[ModelCalled], object]


def propose_skill(
    connection: Connection, spec: RunSpec, run: Snapshot, keys: Iterable[str], record: CallRecorder
) -> str | None:
    """Request a proposal from the attempts of the steps `keys`. Return its name, if one was saved."""
    # Use a paid engine only if the run already has, and is below `max_paid_tokens`.
    may_pay = run.count_tokens(paid=True) < spec.settings.run.max_paid_tokens
    engines = {
        name: engine
        for name, engine in filter_engines(spec.pool, Role.MANAGER).items()
        if engine.tier == "local" or (may_pay and name in run.usage)
    }
    if not (engines and (evidence := _collect_evidence(spec, run, keys))):
        return None
    manager = ManagerClient(connection, spec, engines, "proposer", record, lambda text: None)
    return _request_proposal(manager, spec, run, evidence)


def propose_skill_for_step(
    workspace_context: WorkspaceContext, step: str, engines: tuple[str, ...]
) -> str | None:
    """Request a proposal from one `step` of the latest run, for `crew propose-skill`."""
    with edit_latest_run(workspace_context) as run:
        spec = build_session_spec(workspace_context, engines or run.engines)
        if not (evidence := _collect_evidence(spec, run, select_step_keys((step,), run.steps))):
            remediation = "Name a step that failed or was retried; `crew report` lists them."
            raise CrewError(f"Step {step} has no failed attempt to learn from.", remediation)
        managers = select_managers(spec)

        def log_call(call: ModelCalled) -> None:
            run.log_bytes = append_events(workspace_context.workspace, [call])
            run.apply_event(call)

        with open_worker_session(spec) as connection:
            try:
                manager = ManagerClient(connection, spec, managers, "proposer", log_call, lambda text: None)
                name = _request_proposal(manager, spec, run, evidence)
            except EngineError as error:
                raise make_engine_error("The manager could not answer", error) from None
        run.skill_proposal = name or run.skill_proposal
    return name


def _collect_evidence(spec: RunSpec, run: Snapshot, keys: Iterable[str]) -> list[Evidence]:
    """Load a few items per step and status, so that one for_each cannot use up MAX_STEPS_READ."""
    evidence, counts = list[Evidence](), Counter[tuple[str, str]]()
    for key in keys:
        group = (StepKey(key).step_id, run.steps[key].status)
        is_below_limit = counts[group] < MAX_EVIDENCE_STEPS and len(evidence) < MAX_STEPS_READ
        if is_below_limit and (stored := load_attempts(spec.workspace, run.run_id, key)):
            counts[group] += 1
            evidence.append(Evidence(stored.step, stored.attempts))
    return evidence


def _request_proposal(
    manager: ManagerClient, spec: RunSpec, run: Snapshot, evidence: list[Evidence]
) -> str | None:

    def call_within_limit(request: Request, watch: StreamCallback | None = None) -> Reply:
        token_limit, needed_tokens = spec.settings.run.max_paid_tokens, get_token_upper_bound(request)
        remaining_tokens = token_limit - run.count_tokens(paid=True)
        if manager.engine.tier == "paid" and needed_tokens > remaining_tokens:
            raise make_limit_error(token_limit, needed_tokens, remaining_tokens)
        return manager(request, watch)

    catalog = load_catalog(spec.workspace, spec.settings)
    if proposal := generate_proposal(evidence, catalog, spec.settings, manager.engine, call_within_limit):
        proposals.save_proposal(spec.workspace, proposal)
    return proposal.name if proposal else None
