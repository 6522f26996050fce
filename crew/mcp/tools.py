"""The MCP tools. Their names, parameters and docstrings are sent to the client's model."""

import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from anyio import from_thread
from mcp.server.mcpserver import Context
from pydantic import Field

from crew.cluster.embedded import cancel_live_run
from crew.context import WorkspaceContext
from crew.diagnostics.health import check_health
from crew.errors import CrewError
from crew.mcp import replies
from crew.mcp.budget import truncate_end, truncate_middle
from crew.reports.findings import format_headline
from crew.reports.stats import format_stats, read_stats
from crew.runs.follow import RunFollower, follow_run
from crew.runs.planning import make_plan
from crew.runs.request import RunMode, RunRequest
from crew.runs.status import get_run_status
from crew.runs.submit import submit_request
from crew.skills.listing import read_skill_listing
from crew.text import to_one_line
from crew.workflow.events import Notice

LIST_TOKENS, PLAN_TOKENS, NOTICE_TOKENS = 1500, 3000, 100
PROGRESS_SECONDS = 5

Step = Annotated[int | str | None, Field(description="Only this step, or this item as N:path.")]
PlanSha = Annotated[str, Field(description="Refuse any plan whose sha256 does not begin so.")]
KeepGoing = Annotated[bool, Field(description="After a failure, run all that is not blocked.")]
PathPrepend = Annotated[str, Field(description="A directory to put first on the checks' PATH.")]


class Tools:
    def __init__(self, config: Path | None) -> None:
        self._config = config

    def crew_stats(self, last: Annotated[int | None, Field(ge=1)] = None) -> str:
        """Success rates, commonest failures and tokens of the last N runs, or of all."""
        ledger = self._open_workspace(".").settings.run.ledger
        return truncate_middle("\n".join(format_stats(read_stats(ledger, last), ledger)), LIST_TOKENS)

    def crew_health(self, workspace: str = ".") -> str:
        """Whether Redis, the sandbox and every engine answer, with the remediation for each error."""
        parts = sorted(check_health(self._open_workspace(workspace)), key=lambda part: part.ok)
        lines = (f"{'ok' if p.ok else 'FAULT'} {p.name}: {to_one_line(p.state, 300)} {p.cure}" for p in parts)
        return truncate_end("\n".join(map(str.rstrip, lines)), LIST_TOKENS)

    def crew_skills(self, workspace: str = ".") -> str:
        """The skills that steps can use, and the proposals that wait for approval in a shell."""
        workspace_context = self._open_workspace(workspace)
        lines = read_skill_listing(workspace_context.workspace, workspace_context.settings).format_lines()
        return truncate_end("\n".join(lines), LIST_TOKENS)

    def crew_plan(self, brief_path: str, workspace: str = ".") -> str:
        """Have the manager turn a brief file into plan.json, and get its summary to review. Runs nothing."""
        messages: list[str] = []
        workspace_context = self._open_workspace(workspace)
        brief_file = _resolve_path(workspace_context, brief_path)
        planned = make_plan(workspace_context, brief_file, None, (), messages.append)
        backup = f" The former plan is {planned.backup}." if planned.backup else ""
        ending = f'Wrote {planned.file}.{backup} Review it, then crew_run(plan_sha="{planned.sha[:12]}").'
        return f"{truncate_middle(chr(10).join([*messages, planned.summary]), PLAN_TOKENS)}\n{ending}"

    def crew_run(
        self,
        workspace: str = ".",
        resume: bool = False,
        step: Step = None,
        plan_sha: PlanSha = "",
        env_path_prepend: PathPrepend = "",
        keep_going: KeepGoing = False,
    ) -> str:
        """Start plan.json, or resume the latest run. Returns at once; the run outlives this server."""
        mode = RunMode.RESUME if resume else RunMode.NEW
        request = RunRequest(mode, plan_sha=plan_sha, steps=_parse_steps(step), keep_going=keep_going)
        return _start_run(self._open_workspace(workspace), request, env_path_prepend)

    def crew_run_status(
        self,
        context: Context[Any, Any],
        workspace: str = ".",
        wait_seconds: Annotated[float, Field(ge=0, le=86_400, description="Wait this long for the end.")] = 0,
    ) -> str:
        """How the latest run stands, with what needs a decision first. Wait rather than poll."""
        workspace_context = self._open_workspace(workspace)
        run, is_live = get_run_status(workspace_context)
        if is_live and wait_seconds:
            follower = follow_run(workspace_context, run)
            _wait_for_run(follower, wait_seconds, context)
            run, is_live = follower.snapshot, not follower.snapshot.ending
        return replies.format_status(run, is_live=is_live)

    def crew_retry(
        self,
        workspace: str = ".",
        step: Step = None,
        hint: Annotated[str, Field(description="Told to the executor besides its step.")] = "",
        escalate: Annotated[bool, Field(description="Have the manager execute them.")] = False,
        plan_sha: PlanSha = "",
        env_path_prepend: PathPrepend = "",
    ) -> str:
        """Redo the steps that failed and what they blocked. Takes an edited plan. Returns at once."""
        steps = _parse_steps(step)
        request = RunRequest(RunMode.RETRY, plan_sha=plan_sha, steps=steps, hint=hint, escalate=escalate)
        return _start_run(self._open_workspace(workspace), request, env_path_prepend)

    def crew_cancel(self, workspace: str = ".") -> str:
        """Stop the live run. Finished work is kept, and it can be resumed."""
        cancel_live_run(self._open_workspace(workspace))
        return "Cancelled. Finished work is kept: crew_run(resume=true) continues it."

    def crew_diff(
        self,
        workspace: str = ".",
        step: Step = None,
        start: Annotated[int, Field(ge=0, le=10**9, description="How many files to pass over.")] = 0,
    ) -> str:
        """A page of what the latest run changed. For a failed step, its last refused attempt."""
        directory = self._open_workspace(workspace).workspace
        return replies.format_diff(directory, next(iter(_parse_steps(step)), None), start)

    def _open_workspace(self, workspace: str) -> WorkspaceContext:
        """Load the settings on every call, so that config edits take effect immediately."""
        return WorkspaceContext(Path(workspace), self._config)


def _parse_steps(step: int | str | None) -> tuple[str, ...]:
    return () if step in (None, "") else (str(step),)


def _resolve_path(workspace_context: WorkspaceContext, path: str) -> Path:
    """Resolve `path` in the workspace first, since the server's working directory may be another project."""
    file = workspace_context.workspace / os.path.expanduser(path)
    return file if os.path.exists(file) else workspace_context.resolve_file(Path(path))


def _resolve_directory(workspace_context: WorkspaceContext, path: str) -> str | None:
    if path and not _resolve_path(workspace_context, path).is_dir():
        raise CrewError(f"env_path_prepend {path} is not a directory.", "Use one such as .venv/bin.")
    return str(_resolve_path(workspace_context, path)) if path else None


def _start_run(workspace_context: WorkspaceContext, request: RunRequest, path_prepend: str) -> str:
    request = replace(request, path_prepend=_resolve_directory(workspace_context, path_prepend))
    run = submit_request(workspace_context, request).snapshot
    heading = f"Run {run.run_id} is under way, with plan {run.plan_sha[:12]}. Steps: {len(run.steps):,}."
    notices = truncate_end(" ".join(run.notices), NOTICE_TOKENS)
    return "\n".join(filter(None, (heading, notices, "Next: crew_run_status with wait_seconds.")))


def _wait_for_run(follower: RunFollower, seconds: float, context: Context[Any, Any]) -> None:
    """Follow the run for up to `seconds`, on a worker thread. Cancelling the call does not cancel the run."""
    started_at = reported_at = time.monotonic()
    for events in follower:
        from_thread.check_cancelled()
        run, now = follower.snapshot, time.monotonic()
        for event in events:
            if isinstance(event, Notice):  # the follower's own notices are not in the log
                run.apply_event(event)
        if now - started_at > seconds and not run.ending:
            return
        if now - reported_at > PROGRESS_SECONDS:
            reported_at = now
            headline = format_headline(run, is_live=True)
            from_thread.run(context.report_progress, now - started_at, seconds, headline)
