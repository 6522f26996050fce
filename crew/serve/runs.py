"""Routes that submit, inspect, cancel and retry runs in the server's workspace."""

import json
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Body, Header, Query, Response
from fastapi import Path as RunPath
from pydantic import BaseModel, Field, PositiveInt

from crew.cluster import embedded
from crew.errors import CrewError
from crew.history.event_log import read_latest_run
from crew.history.run_archive import StoredRun, list_stored_runs
from crew.history.snapshot import Snapshot
from crew.reports.event_summary import summarize_run
from crew.runs.planning import dry_run_plan
from crew.runs.request import RunMode, RunRequest
from crew.runs.status import get_run_status
from crew.runs.submit import submit_request
from crew.serve.context import ContextDependency, ServerContext
from crew.serve.errors import ApiError, RequestBody
from crew.serve.run_events import iter_run_events
from crew.serve.streams import EVENT_STREAM, stream_events
from crew.text import escape_surrogates
from crew.workspace.paths import PathError, resolve_read_path
from crew.workspace.state_directory import store_plan
from crew.workspace.undo import get_latest_changes, iter_diffs

router = APIRouter(tags=["runs"])

LATEST = "latest"
RunId = Annotated[str, RunPath(pattern=r"^[\w-]{1,64}$", description="A run's id, or `latest`.")]
Offset = Annotated[int, Field(ge=0, lt=2**53)]


class _ExecutionOptions(RequestBody):
    plan: str | dict[str, Any] | None = None
    """A path in the workspace, or the plan itself. Defaults to the resumed run's plan, or plan.json."""
    steps: tuple[str, ...] = ()
    """Only these steps, or items as `N:path`."""
    audit: bool = True
    engines: tuple[str, ...] = ()
    """Only these engines."""


class RunOptions(_ExecutionOptions):
    resume: bool = False
    """Resume the latest run."""
    plan_sha: str = ""
    """Reject the plan unless its sha256 starts with this prefix."""
    sample: PositiveInt | None = None
    keep_going: bool = False
    fresh: bool = False
    """Rerun steps even if their receipts are valid."""


class RetryOptions(_ExecutionOptions):
    hint: str = ""
    escalate: bool = False
    """Have the manager execute the retried steps."""


class QueuedRun(BaseModel):
    run_id: str
    plan_sha: str
    steps: int
    events: str


class PreflightResult(BaseModel):
    plan_sha: str
    steps: int
    summary: str


class RunStatus(BaseModel):
    live: bool
    summary: list[str]
    run: Snapshot


class CancelledRun(BaseModel):
    cancelled: str


class Diff(BaseModel):
    run_id: str | None
    diffs: list[str]


RunBody = Annotated[RunOptions, Body(default_factory=RunOptions, examples=[{"plan": "plan.json"}])]
RetryBody = Annotated[RetryOptions, Body(default_factory=RetryOptions, examples=[{}])]


@router.post("/runs", status_code=202)
def submit_run(context: ContextDependency, body: RunBody) -> QueuedRun:
    """Validate the plan and queue the run, which continues if the server stops."""
    return _submit_run(context, _build_request(context, body))


@router.get("/runs")
def list_runs(context: ContextDependency) -> list[str]:
    """List the workspace's run ids, newest first."""
    return [record.run_id for record in list_stored_runs(context.workspace)]


@router.post("/preflight", name="preflight")
def validate_run(context: ContextDependency, body: RunBody) -> PreflightResult:
    """Validate and summarise a plan, like `crew run --dry-run`. No model is called."""
    prepared, summary = dry_run_plan(context.load_workspace(), _build_request(context, body))
    return PreflightResult(plan_sha=prepared.loaded.sha256, steps=len(prepared.steps), summary=summary)


@router.get("/runs/{run_id}", name="run_status")
def get_run(context: ContextDependency, run_id: RunId) -> RunStatus:
    run, is_live = _find_run(context, run_id)
    return RunStatus(live=is_live, summary=list(summarize_run(run, is_live=is_live)), run=run)


@router.get("/runs/{run_id}/events", response_class=Response, responses=EVENT_STREAM)
def watch_run(
    context: ContextDependency,
    run_id: RunId,
    after: Annotated[Offset, Query(description="The id of the last event received.")] = 0,
    last_event_id: Annotated[Offset | None, Header()] = None,
) -> Response:
    """Stream the run's log as server-sent events. The last event is `end`."""
    record = StoredRun(context.workspace, _find_run(context, run_id)[0].run_id)
    return stream_events(iter_run_events(context.load_workspace(), record, last_event_id or after))


@router.post("/runs/{run_id}/cancel")
def cancel_run(context: ContextDependency, run_id: RunId) -> CancelledRun:
    """Cancel the run. Finished work is kept, and the run can be resumed."""
    run, is_live = _find_run(context, run_id)
    if not is_live:
        raise ApiError(409, f"Run {run.run_id} is not active.", "See GET /runs/latest.")
    return CancelledRun(cancelled=embedded.cancel_live_run(context.load_workspace()))


@router.post("/runs/{run_id}/retry", status_code=202)
def retry_run(context: ContextDependency, run_id: RunId, body: RetryBody) -> QueuedRun:
    """Rerun the failed steps and the steps that they blocked."""
    if _find_run(context, run_id)[0].run_id != _find_run(context, LATEST)[0].run_id:
        raise ApiError(409, "Only the latest run can be retried.", "Submit its plan with POST /runs.")
    return _submit_run(context, _build_request(context, body))


@router.get("/diff", name="diff")
def get_diff(context: ContextDependency, step: str | None = None) -> Diff:
    """Return one unified diff per file, for the latest run that changed any file."""
    changes = get_latest_changes(context.workspace)
    diffs = iter_diffs(context.workspace, changes, step) if changes else ()
    return Diff(run_id=changes.run_id if changes else None, diffs=[*map(escape_surrogates, diffs)])


def _build_request(context: ServerContext, body: RunOptions | RetryOptions) -> RunRequest:
    mode = RunMode.RETRY if isinstance(body, RetryOptions) else RunMode.RESUME if body.resume else RunMode.NEW
    plan_file = _resolve_plan_file(context, body.plan)
    return RunRequest(mode, plan_file, **body.model_dump(exclude={"plan", "resume"}))


def _submit_run(context: ServerContext, request: RunRequest) -> QueuedRun:
    run = submit_request(context.load_workspace(), request).snapshot
    events = f"/runs/{run.run_id}/events?after={run.log_bytes if run.is_continued else 0}"
    return QueuedRun(run_id=run.run_id, plan_sha=run.plan_sha, steps=len(run.steps), events=events)


def _resolve_plan_file(context: ServerContext, plan: str | dict[str, Any] | None) -> Path | None:
    if isinstance(plan, dict):
        return store_plan(context.workspace, json.dumps(plan).encode())
    try:
        return None if plan is None else resolve_read_path(context.workspace, plan)
    except PathError as error:
        raise CrewError(f"The plan {error}.", "Name a file of this server's workspace.") from None


def _find_run(context: ServerContext, run_id: str) -> tuple[Snapshot, bool]:
    """Return the run's snapshot and whether the run is live."""
    if read_latest_run(context.workspace):
        run, is_live = get_run_status(context.load_workspace())
        if run_id in (LATEST, run.run_id):
            return run, is_live
    if archived := StoredRun(context.workspace, run_id).read_state():
        archived.reset_running_steps()
        return archived, False
    raise ApiError(404, f"This workspace has no run `{run_id}`.", "POST /runs starts one.")
