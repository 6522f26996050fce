"""`gather-context`: read the context and the existing targets."""

from dataclasses import replace

from crew.history.attempt_store import load_attempts
from crew.step.freshness import verify_preconditions
from crew.step.gather import gather_inputs
from crew.step.models import Inputs, StepError
from crew.step.receipts.regenerated import find_regenerated_targets
from crew.step.reduce import find_fold_failure, reduce_context
from crew.workflow.job import FoldJob, Job, Stage
from tasks.base import register_stage
from tasks.context import StageContext


@register_stage(Stage.GATHER)
def gather_context(context: StageContext[Job]) -> Job:
    job, spec = context.job, context.spec
    step, progress, workspace = job.effective_step, job.progress, spec.workspace
    if isinstance(job, FoldJob):
        return _attach_inputs(job, job.fold.load_inputs(workspace))
    verify_preconditions(step, workspace)
    # Globs do not say which files a manual fix is in, so use those of the step's last attempt.
    needs_archive = progress.verify_only and step.target_globs
    if needs_archive and (archive := load_attempts(workspace, spec.id, step.key)):
        targets = dict.fromkeys([*step.targets, *(archive.attempts[-1].files or ())])
        step = replace(step, targets=tuple(targets))
    skills = tuple(spec.skills[name] for name in step.skills)
    inputs = gather_inputs(step, workspace, char_budget=progress.budget, skills=skills, stale=progress.stale)
    if step.reduce:
        if failure := find_fold_failure(progress.folds, workspace):
            raise StepError(failure.gate, failure.cause, failure.detail)
        if isinstance(result := reduce_context(job.step, inputs, workspace, progress.budget), list):
            return job.with_progress(folds=tuple(result))
        inputs = result
    regenerated = find_regenerated_targets(workspace, job.step, inputs)
    return _attach_inputs(job, replace(inputs, regenerated=regenerated))


def _attach_inputs(job: Job, inputs: Inputs) -> Job:
    file_chars = sum(len(file.text) for file in (*inputs.context, *inputs.originals.values()))
    skill_chars = sum(len(skill.body) for skill in inputs.skills)
    return replace(job, inputs=inputs).with_progress(prompt_chars=file_chars + skill_chars, folds=())
