"""Builds the events that report the end of an attempt and of a step."""

from dataclasses import replace

from crew.step.changes import format_diff
from crew.step.failures import normalize_cause
from crew.step.flags import summarize_flags
from crew.step.models import Gate
from crew.workflow.events import AttemptEnded, StepsEnded
from crew.workflow.job import Job
from crew.workflow.outcome import Outcome, Review, Status

MAX_DETAIL_CHARS = 2000  # in the state file; the log has the full text


def build_attempt_event(job: Job) -> AttemptEnded:
    step, attempt = job.effective_step, job.attempt
    return AttemptEnded(
        step=job.key,
        attempt=job.progress.current + 1,
        diff="" if attempt.files is None else format_diff(step, job.inputs, attempt.files),
        checks=attempt.checks,
        verdict=attempt.verdict,
        failure=attempt.failure,
        cause=normalize_cause(step, attempt.failure) if attempt.failure else "",
    )


def build_step_event(
    job: Job, ended_at: float, review: Review | None, changed: tuple[str, ...]
) -> StepsEnded:
    if failure := job.failure:
        outcome = Outcome(
            Status.AUDIT_FAIL if failure.gate is Gate.AUDIT else Status.FAILED,
            failure=replace(failure, detail=failure.detail[-MAX_DETAIL_CHARS:]),
            cause=normalize_cause(job.step, failure),
        )
    else:
        deletions = summarize_flags(job.attempt.flags)
        outcome = Outcome(Status.DONE, review=review, deletions=deletions, answer=job.loop.answer)
    outcome = replace(
        outcome,
        attempts=len(job.attempts),
        title=job.title,
        executor=job.effective_step.executor if job.has_executor else "",
        engine=job.progress.author_engine,
        started=job.progress.started,
        ended=ended_at,
        changed=changed,
        warnings=job.inputs.list_warnings(),
    )
    return StepsEnded(outcomes={job.key: outcome})
