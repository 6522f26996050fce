"""What the stages that run commands in a sandbox share."""

from contextlib import AbstractContextManager
from typing import Any

from crew.engines.slots import Slot, SlotLimiter
from crew.environment import load_environment
from crew.step.changes import build_changes
from crew.step.checks.attempt import check_attempt
from crew.step.checks.command import CheckContext
from crew.workflow.job import Job, TreeCheckJob
from crew.workflow.tree_checks import CheckPurpose
from crew.workspace.models import Change
from tasks.context import StageContext

_sandbox_slots = SlotLimiter()


def acquire_sandbox_slot(context: StageContext[Any]) -> AbstractContextManager[Slot]:
    job = context.job
    is_baseline = isinstance(job, TreeCheckJob) and job.tree_check.purpose is CheckPurpose.BASELINE
    return _sandbox_slots.acquire_slot(context.spec.settings.checks.parallel, not is_baseline, context.abort)


def build_check_context(context: StageContext[Any]) -> CheckContext:
    spec = context.spec
    environment, execution_id = load_environment(spec.id, spec.settings), f"{spec.id} {context.execution_id}"
    return CheckContext(spec.workspace, spec.settings, environment, context.abort, execution_id)


def run_checks(context: StageContext[Job], job: Job) -> Job:
    """Return `job` with the check results of its current attempt, and any files that a check rewrote."""
    if not job.effective_step.checks:
        return job
    result = check_attempt(build_check_context(context), job.effective_step, job.inputs, job.attempt)
    return job.with_attempt(
        files=result.files, verbatim_files=result.verbatim_files, checks=result.checks, failure=result.failure
    )


def list_changes(context: StageContext[Job], job: Job) -> list[Change]:
    files, verbatim_files = job.attempt.files or {}, job.attempt.verbatim_files
    return build_changes(job.effective_step, job.inputs, files, context.spec.workspace, verbatim_files)
