"""`settle`: the last task of every chain, and the only one that changes the user's files."""

import time

from crew.agent import sessions
from crew.history.attempt_store import AttemptArchive, save_attempts
from crew.step.freshness import verify_inputs
from crew.step.receipts.matcher import write_receipt
from crew.step.reduce import NOTES_TARGET
from crew.step.web_sources import save_web_sources
from crew.workflow.job import FoldJob, Job, Stage
from crew.workflow.job_events import build_attempt_event, build_step_event
from crew.workflow.review import get_final_review
from crew.workspace.transaction import apply_changes
from tasks.base import register_stage
from tasks.checking import list_changes
from tasks.context import StageContext


@register_stage(Stage.SETTLE)
def settle_job(context: StageContext[Job]) -> Job:
    job = context.job
    if isinstance(job, FoldJob):
        job.fold.save_result(context.spec.workspace, job.failure or (job.attempt.files or {})[NOTES_TARGET])
        context.events += [] if job.failure else [build_attempt_event(job)]
    else:
        _settle_step(context, job)
    return job


def _settle_step(context: StageContext[Job], job: Job) -> None:
    workspace, run_id, inputs, shas = context.spec.workspace, context.spec.id, job.inputs, job.loop.seen
    if job.step.tools:
        sessions.close_sessions(context.owner)
    if inputs.web:
        save_web_sources(workspace, job.key, inputs.web)
    if (job.failure and job.attempts and not job.progress.verify_only) or len(job.attempts) > 1:
        save_attempts(workspace, run_id, AttemptArchive(job.step, inputs, job.attempts))
    if job.failure:
        context.events.append(build_step_event(job, time.time(), None, ()))
        return
    changes, review = list_changes(context, job), get_final_review(job, context.spec)
    verify_inputs(workspace, run_id, job.effective_step, inputs, changes, shas=shas, stale=job.progress.stale)
    apply_changes(workspace, run_id, job.key, changes)
    write_receipt(workspace, run_id, job.step, inputs, changes, review, shas)
    changed_paths = tuple(change.path for change in changes)
    context.events += [build_attempt_event(job), build_step_event(job, time.time(), review, changed_paths)]
