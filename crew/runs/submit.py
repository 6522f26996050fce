"""Submits a run, which then proceeds independently of the submitting process."""

from contextlib import nullcontext, suppress

from crew.cluster import embedded
from crew.cluster.worker_session import require_workspace_worker
from crew.context import WorkspaceContext
from crew.engines.selection import filter_engines, validate_engine_names
from crew.environment import share_environment
from crew.errors import CrewError, ExitCode
from crew.history.event_log import append_events, archive_run, read_latest_run, require_run
from crew.history.lock import BusyError, hold_run_lock, is_locked
from crew.history.snapshot import Snapshot
from crew.runs.follow import RunFollower
from crew.runs.prepare import PreparedPlan, prepare_plan
from crew.runs.request import RunMode, RunRequest
from crew.runs.scope import build_initial_snapshot, build_options
from crew.sandbox import resolve_writable_paths, select_backend
from crew.settings.schema import Role
from crew.state.run_store import RunStore, StoredPlan
from crew.workflow.events import RunStarted
from crew.workflow.queues import WEB_QUEUE, get_gpu_queue, get_node_name
from crew.workflow.spec import RunSpec
from crew.workspace.branch import read_branch


def submit_request(workspace_context: WorkspaceContext, request: RunRequest) -> RunFollower:
    """Start the run that `request` describes. A resume of an active run only follows it."""
    settings, workspace = workspace_context.settings, workspace_context.workspace
    if follower := _follow_active_run(workspace_context, request):
        return follower
    if is_locked(workspace):
        raise BusyError(workspace)
    prepared = prepare_plan(workspace_context, request)
    options = build_options(request, prepared)
    last = prepared.continued
    with suppress(CrewError):  # a new run replaces a corrupt state file
        last = last or read_latest_run(workspace)
    snapshot = build_initial_snapshot(prepared, options, request.fresh, last, workspace)
    snapshot.branch = read_branch(workspace)
    skills = prepared.validator.catalog.skills
    skill_names = {name for step in prepared.loaded.plan.steps for name in step.skills}
    spec = RunSpec(
        id=snapshot.run_id,
        workspace=workspace,
        node=get_node_name(settings),
        settings=settings,
        options=options,
        branch=snapshot.branch,
        own_files=frozenset({"plan.json", *prepared.validator.own_files}),
        skills={name: skill for name, skill in skills.items() if name in skill_names},
    )
    require_engines(spec, _get_required_roles(prepared, spec))
    resolve_writable_paths(workspace, settings.checks)
    if spec.is_embedded:
        select_backend(settings.checks, install=True)
    queues = {get_gpu_queue(engine) for engine in spec.pool.values()}
    queues |= {WEB_QUEUE for step in prepared.loaded.plan.steps if step.web_queries}
    connection = embedded.connect_or_start(settings, queues)
    require_workspace_worker(connection, spec)
    if follower := _follow_active_run(workspace_context, request):  # Redis was restarting at the first check
        return follower
    run = RunStore(connection, spec.id)
    with hold_run_lock(workspace):
        if embedded.find_live_run(settings, workspace):
            raise BusyError(workspace)
        workspace_context.quarantine_foreign_records()  # marks a new `.crew/` before its first record
        _start_run(run, spec, prepared, snapshot, last)
    return RunFollower(workspace_context, run, snapshot)


def _follow_active_run(workspace_context: WorkspaceContext, request: RunRequest) -> RunFollower | None:
    if not (run := embedded.find_live_run(workspace_context.settings, workspace_context.workspace)):
        return None
    embedded.connect_or_start(workspace_context.settings)  # its supervisor may have died
    if request.mode is not RunMode.RESUME:
        raise BusyError(workspace_context.workspace)
    return RunFollower(workspace_context, run, require_run(workspace_context.workspace))


def require_engines(spec: RunSpec, roles: set[Role]) -> None:
    fleet, pool = spec.settings.fleet, ",".join(spec.options.engines)
    # A continued run keeps its --engines, so the current command may not have set it.
    explanation = f"The pool is that of `--engines {pool}`, which a run keeps until it is given another."
    try:
        validate_engine_names(fleet, spec.options.engines)
    except CrewError as error:
        raise CrewError(error.cause, f"{error.remediation} {explanation}", ExitCode.MISCONFIGURED) from None
    for role in sorted(roles):
        if not filter_engines(spec.pool, role):
            advice = f"{explanation} Add one of {', '.join(filter_engines(fleet, role))} to it."
            if role is Role.MANAGER and not (spec.options.verify_only or spec.options.escalated):
                advice += " A run with --no-audit needs no auditor."
            raise CrewError(f"--engines leaves no engine in the {role} role.", advice, ExitCode.MISCONFIGURED)


def _get_required_roles(prepared: PreparedPlan, spec: RunSpec) -> set[Role]:
    roles = {step.executor for step in prepared.steps if step.needs_model}
    return roles | {Role.MANAGER} if roles and (spec.options.audit or spec.options.escalated) else roles


def _start_run(
    run: RunStore, spec: RunSpec, prepared: PreparedPlan, snapshot: Snapshot, last: Snapshot | None
) -> None:
    if not prepared.continued and last:
        archive_run(spec.workspace, last.run_id)
        RunStore(run.connection, last.run_id).delete_suspended_jobs()
    snapshot.log_bytes = append_events(spec.workspace, [])
    snapshot.save_state(spec.workspace)
    started = RunStarted(
        run_id=spec.id, task=snapshot.task, plan_sha=snapshot.plan_sha, steps=len(snapshot.steps)
    )
    shares_home = embedded.has_same_home(run.connection, spec.node)
    environment = prepared.validator.environment
    with share_environment(spec.id, environment, spec.node) if shares_home else nullcontext():
        if not run.open_execution(spec, StoredPlan(prepared.loaded.text, prepared.items), started):
            raise BusyError(spec.workspace)
