"""Whether an attempt is audited, and which engines may execute or audit it."""

from crew.engines.call import is_same_model
from crew.engines.selection import filter_engines
from crew.settings.schema import Engine, Role
from crew.workflow.job import Job, Stage
from crew.workflow.outcome import Review
from crew.workflow.spec import RunSpec


def get_required_review(job: Job, spec: RunSpec) -> Review:
    step, progress = job.effective_step, job.progress
    if not step.needs_model:
        return Review.MECHANICAL
    is_retry = progress.current > 0 or progress.has_waited or progress.escalated or progress.hint
    is_selected = step.is_drawn or is_retry or progress.verify_only or job.key in spec.options.retried
    if step.is_question or not spec.options.audit or not is_selected:
        return Review.UNAUDITED
    return _get_available_review(job, spec)


def get_final_review(job: Job, spec: RunSpec) -> Review:
    """Return the review that the current attempt got. A resume may have added or dropped --no-audit."""
    if job.attempt.verdict:
        return _get_available_review(job, spec)
    return Review.UNAUDITED if needs_audit(job, spec) else get_required_review(job, spec)


def _get_available_review(job: Job, spec: RunSpec) -> Review:
    if _find_independent_auditors(job, spec):
        return Review.AUDITED
    return Review.SELF_AUDITED if spec.settings.run.self_audit else Review.NO_AUDITOR


def needs_audit(job: Job, spec: RunSpec) -> bool:
    return get_required_review(job, spec).needs_auditor


def find_eligible_engines(stage: Stage, job: Job, spec: RunSpec) -> dict[str, Engine]:
    """Return the engines of the pool that may run the model stage `stage`, healthy or not."""
    if stage is Stage.AUDIT:
        return _find_independent_auditors(job, spec) or filter_engines(spec.pool, Role.MANAGER)
    return filter_engines(spec.pool, job.effective_step.executor)


def _find_independent_auditors(job: Job, spec: RunSpec) -> dict[str, Engine]:
    progress = job.progress
    authors = [model for model in (progress.author_model, *progress.turn_models) if model]
    return {
        name: engine
        for name, engine in filter_engines(spec.pool, Role.MANAGER).items()
        if name != progress.author_engine
        if not any(is_same_model(engine.model or progress.models.get(name, ""), model) for model in authors)
    }
