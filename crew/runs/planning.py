"""Generates a plan file and its summary from a brief, without starting a run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from crew.cluster.manager_client import ManagerClient
from crew.cluster.worker_session import build_session_spec, open_worker_session
from crew.context import WorkspaceContext
from crew.engines.call import EngineError, ErrorKind
from crew.engines.selection import filter_engines
from crew.errors import CrewError, ExitCode
from crew.history.event_log import append_events
from crew.plan.brief import read_brief
from crew.plan.expand import expand_plan
from crew.plan.graph import build_graph
from crew.plan.planner import generate_plan, save_plan
from crew.plan.schema import Plan
from crew.plan.summary import summarise_plan
from crew.runs.prepare import PlanValidator, PreparedPlan, prepare_plan
from crew.runs.request import RunRequest
from crew.runs.scope import build_options
from crew.runs.submit import require_engines
from crew.settings.schema import Engine, Role
from crew.workflow.events import ModelCalled
from crew.workflow.spec import RunSpec
from crew.workspace.state_directory import ensure_state_directory


@dataclass(frozen=True, slots=True)
class PlanResult:
    file: Path
    sha: str
    summary: str
    backup: Path | None


def make_plan(
    workspace_context: WorkspaceContext,
    brief_file: Path,
    out: Path | None,
    engines: tuple[str, ...],
    notify: Callable[[str], None],
) -> PlanResult:
    settings, workspace = workspace_context.settings, workspace_context.workspace
    brief = read_brief(workspace_context.resolve_file(brief_file))
    file = out.absolute() if out else workspace / "plan.json"
    if file.is_dir() or not file.parent.is_dir():
        raise CrewError(f"Cannot write the plan to {file}.", "Set --out to a file in an existing directory.")
    spec = build_session_spec(workspace_context, engines)
    managers = select_managers(spec)
    validator = PlanValidator(workspace_context, file)
    skills = {name: (skill.description, len(skill.body)) for name, skill in validator.catalog.skills.items()}

    def validate_draft(plan: Plan) -> None:
        validator.validate_plan(plan, expand_plan(plan, validator.select_items(plan)))

    def record_call(call: ModelCalled) -> None:
        ensure_state_directory(workspace)
        append_events(workspace, [call])

    with open_worker_session(spec) as connection:
        call = ManagerClient(connection, spec, managers, "planner", record_call, notify)
        notify(f"Planning with {call.engine.model} at {call.engine.endpoint}")
        try:
            plan = generate_plan(
                brief, workspace, settings, skills, call.engine, call, validate=validate_draft
            )
        except EngineError as error:
            raise make_engine_error(f"{call.engine.model} could not plan", error) from None
    backup = save_plan(plan, file, workspace)
    prepared = prepare_plan(workspace_context, RunRequest(plan=file))
    return PlanResult(file, prepared.loaded.sha256, _summarise_prepared(prepared, audit=True), backup)


def select_managers(spec: RunSpec) -> dict[str, Engine]:
    """Return the engines for a call outside a run. A paid one must be `[manager]` or in --engines."""
    require_engines(spec, {Role.MANAGER})
    managers = {
        name: engine
        for name, engine in filter_engines(spec.pool, Role.MANAGER).items()
        if engine.tier == "local" or name in ("manager", *spec.options.engines)
    }
    if not managers:
        raise CrewError("Every manager is a paid engine.", "Name one with --engines.", ExitCode.MISCONFIGURED)
    return managers


def make_engine_error(description: str, error: EngineError) -> CrewError:
    code = ExitCode.FAILED if error.kind is ErrorKind.OVER_WINDOW else ExitCode.MISCONFIGURED
    cause = f"{description}: {error.kind} ({error.message})"
    return CrewError(cause, "`crew doctor` shows each engine and how to fix it.", code)


def dry_run_plan(workspace_context: WorkspaceContext, request: RunRequest) -> tuple[PreparedPlan, str]:
    """Run pre-flight, and return the prepared plan and its summary."""
    prepared = prepare_plan(workspace_context, request)
    build_options(request, prepared)  # validates --step
    return prepared, _summarise_prepared(prepared, audit=request.audit)


def _summarise_prepared(prepared: PreparedPlan, *, audit: bool) -> str:
    plan, steps, validator = prepared.loaded.plan, prepared.steps, prepared.validator
    workspace, settings, sizes = validator.workspace, validator.settings, validator.skill_sizes
    return summarise_plan(plan, steps, build_graph(steps), workspace, settings, skills=sizes, audit=audit)
