"""`audit`: ask the auditor for its verdict on the current attempt."""

from dataclasses import replace

from crew.step.audit import call_auditor
from crew.step.models import Failure, Gate
from crew.workflow.job import Job, Stage
from tasks.base import register_stage
from tasks.context import StageContext
from tasks.model_call import acquire_model_slot, build_caller


@register_stage(Stage.AUDIT, acquire_model_slot)
def audit_current_attempt(context: StageContext[Job]) -> Job:
    job, max_chars = context.job, context.spec.settings.run.audit_file_char_budget
    engine, call = build_caller(context, "auditor")
    # A manual fix is already in the files, so the auditor gets them whole and not as a diff.
    inputs = replace(job.inputs, originals={}) if job.progress.verify_only else job.inputs
    verdict = call_auditor(job.effective_step, inputs, job.attempt, engine, call, file_char_budget=max_chars)
    issues = "\n".join(f"- {issue}" for issue in verdict.issues)
    failure = None if verdict.passed else Failure(Gate.AUDIT, "the auditor did not pass it", issues)
    return job.with_attempt(verdict=verdict, failure=failure)
