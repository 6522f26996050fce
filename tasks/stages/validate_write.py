"""`validate-write`: turn the reply into the attempt's files, which stay in Redis."""

from crew.step.freshness import verify_context
from crew.step.masking import unmask_files
from crew.step.models import Attempt, StepError
from crew.step.no_executor import build_files_without_executor
from crew.step.validate import validate_attempt
from crew.workflow.job import FoldJob, Job, Stage
from crew.workflow.review import needs_audit
from tasks.base import register_stage
from tasks.context import StageContext


@register_stage(Stage.VALIDATE)
def validate_reply(context: StageContext[Job]) -> Job:
    job, spec = context.job, context.spec
    if not job.has_executor:
        files = build_files_without_executor(job.step, job.inputs, verify_only=job.progress.verify_only)
        return job.with_new_attempt(Attempt(files=files))
    previous, is_audited = job.counted_attempts[:-1], needs_audit(job, spec)
    result = validate_attempt(job.effective_step, job.inputs, job.attempt, previous, is_audited=is_audited)
    if isinstance(job, FoldJob):
        result = job.fold.validate_notes(result)
    else:
        verify_context(spec.workspace, spec.id, job.inputs)
        try:
            unmask_files(result.files or {}, job.inputs, spec.workspace)  # rejects a misplaced mask
        except StepError as error:
            return job.with_attempt(failure=error.failure)
    return job.with_attempt(files=result.files, flags=result.flags, failure=result.failure)
