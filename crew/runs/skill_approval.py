"""Approval and rejection of skill proposals, and their effect on the latest run."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from crew.context import WorkspaceContext
from crew.errors import CrewError
from crew.history.event_log import read_latest_run
from crew.plan.load import load_plan
from crew.runs.edit import edit_latest_run, lock_idle_workspace, save_with_report
from crew.runs.prepare import prepare_plan, resolve_plan_file
from crew.runs.request import RunMode, RunRequest
from crew.skills import proposals
from crew.skills.attach import attach_skill, validate_attachment


@dataclass(frozen=True, slots=True)
class ApprovalResult:
    file: Path
    attached: tuple[int, ...] = ()
    plan_sha: str = ""
    resumable: bool = False  # the latest run has unfinished steps and can resume with this plan
    warning: str = ""  # why pre-flight now rejects the plan


def approve_proposal(
    workspace_context: WorkspaceContext, name: str, *, force: bool, steps: Sequence[int], plan: Path | None
) -> ApprovalResult:
    if steps:
        with lock_idle_workspace(workspace_context):
            approved = _approve_for_steps(workspace_context, name, force, tuple(dict.fromkeys(steps)), plan)
    else:
        approved = ApprovalResult(proposals.approve_proposal(workspace_context.workspace, name, force=force))
    _clear_run_proposal(workspace_context, name)
    return approved


def reject_proposal(workspace_context: WorkspaceContext, name: str) -> None:
    proposals.reject_proposal(workspace_context.workspace, name)
    _clear_run_proposal(workspace_context, name)


def _approve_for_steps(
    workspace_context: WorkspaceContext, name: str, force: bool, steps: tuple[int, ...], plan: Path | None
) -> ApprovalResult:
    workspace = workspace_context.workspace
    run = read_latest_run(workspace)
    file = resolve_plan_file(workspace_context, plan, run)
    validate_attachment(file, name, steps, workspace_context.settings.skills.max_per_step)
    original_sha = load_plan(file).sha256
    skill = proposals.approve_proposal(workspace, name, force=force)
    attach_skill(file, name, steps)
    sha, mode, resumable = load_plan(file).sha256, RunMode.NEW, False
    # Accept only this edit into the run: a plan that was edited earlier still needs `crew retry`.
    if run and run.plan_sha == original_sha and (workspace / run.plan_file).resolve() == file.resolve():
        run.plan_sha, mode = sha, RunMode.RESUME
        save_with_report(workspace, run)
        resumable = not all(step.status.is_done_or_skipped for step in run.steps.values())
    try:
        prepare_plan(workspace_context, RunRequest(mode, file))
    except CrewError as error:
        return ApprovalResult(skill, steps, sha, resumable, warning=error.cause)
    return ApprovalResult(skill, steps, sha, resumable)


def _clear_run_proposal(workspace_context: WorkspaceContext, name: str) -> None:
    # The decision is valid even if a run is active or its state file is corrupt.
    with suppress(CrewError):
        if (last := read_latest_run(workspace_context.workspace)) and last.skill_proposal == name:
            with edit_latest_run(workspace_context) as run:
                run.skill_proposal = ""
