"""`intern-generate`: call the executor."""

from dataclasses import replace

from crew.step.generate import call_executor
from crew.step.models import Attempt
from crew.workflow.job import Job, Stage
from tasks.base import register_stage
from tasks.context import StageContext
from tasks.model_call import acquire_model_slot, build_caller
from tasks.sampling import draw_samples


@register_stage(Stage.GENERATE, acquire_model_slot)
def generate_attempt(context: StageContext[Job]) -> Job:
    # There are pending samples here only if a worker died between two samples.
    first, *others = context.job.pending_samples or draw_samples(context, _generate_sample)
    return replace(context.job, pending_samples=tuple(others)).with_new_attempt(first)


def _generate_sample(context: StageContext[Job], index: int) -> Attempt:
    job, (engine, call) = context.job, build_caller(context, "executor")
    step, previous = job.effective_step, job.counted_attempts
    hint, char_budget = job.progress.hint, job.progress.budget
    attempt = call_executor(
        step, job.inputs, previous, engine, call, hint=hint, sample=index, char_budget=char_budget
    )
    return replace(attempt, engine=context.engine, model=engine.model)
