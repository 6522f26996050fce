"""The state machine. `compute_transition` decides every next stage of every job, and has no side effects."""

from dataclasses import dataclass, replace
from typing import assert_never

from crew.engines.call import ErrorKind
from crew.step.failures import normalize_cause
from crew.step.models import Attempt, Failure, Gate
from crew.workflow import stage_outcomes as outcomes
from crew.workflow.backoff import compute_backoff_seconds
from crew.workflow.job import AnyJob, EngineErrorCounts, FoldJob, Job, Stage, TreeCheckJob
from crew.workflow.outcome import ResultKind, RunResult
from crew.workflow.review import needs_audit
from crew.workflow.spec import RunSpec

MAX_RESTARTS = 3
MAX_RATE_LIMIT_RETRIES = 30
DEFER_SECONDS = 0.2
_STAGE_INDEX = {stage: index for index, stage in enumerate(Stage)}


@dataclass(frozen=True, slots=True)
class Transition:
    job: AnyJob
    stage: Stage | None  # None when the job has ended
    delay_seconds: float = 0
    is_held: bool = False  # until the earlier steps, or the job's folds, have ended
    failure: Failure | None = None  # set if the stage failed the attempt or the step
    failed_attempt: Job | None = None  # the job at the attempt that failed, if that is to be logged
    run_result: RunResult | None = None  # set if the run must stop


def list_later_stages(job: AnyJob, stage: Stage | None) -> list[Stage]:
    """Return the stages after `stage` (all, for None) that `job` runs if every one of them passes."""
    if isinstance(job, TreeCheckJob):
        stages = [Stage.CHECK_TREE]
    elif isinstance(job, FoldJob):
        stages = [Stage.GATHER, Stage.GENERATE, Stage.VALIDATE, Stage.AUDIT, Stage.SETTLE]
    else:
        stages = [Stage.GATHER, Stage.RESEARCH, *_list_attempt_stages(job), Stage.AUDIT, Stage.SETTLE]
    return [later for later in stages if not stage or _STAGE_INDEX[later] > _STAGE_INDEX[stage]]


def compute_transition(
    job: AnyJob, stage: Stage | None, outcome: outcomes.StageOutcome, spec: RunSpec
) -> Transition:
    """Return the state of `job` after `outcome` has happened at `stage`, which is None for `Started`."""
    match outcome:
        case outcomes.Started(suspended):
            if suspended and isinstance(job, Job) and _can_resume(job, suspended.job):
                resumed = replace(suspended.job, step=job.step, engine_errors=EngineErrorCounts())
                return Transition(resumed, suspended.stage, is_held=suspended.is_held)
            return _advance_stage(job, None, spec)
        case outcomes.Completed(result):
            if isinstance(job, Job) and isinstance(result, Job) and stage is not Stage.SETTLE:
                return _complete_stage(job, stage, result, spec)
            return Transition(result, None, failure=result.failure if stage is Stage.CHECK_TREE else None)
        case outcomes.StepFailed(failure) | outcomes.RoutingFailed(failure):
            return _fail_job(job, stage, failure)
        case outcomes.Conflicted(message):
            return _restart_job(job, stage, message)
        case outcomes.EngineFailed():
            assert isinstance(job, Job)
            return _handle_engine_error(job, stage, outcome, spec)
        case outcomes.Deferred(run_result):
            return Transition(job, stage, DEFER_SECONDS, run_result=run_result)
        case outcomes.HoldReleased(last_change_at):
            assert isinstance(job, Job)
            is_unchanged = stage is Stage.CHECK and last_change_at <= job.progress.started
            return Transition(job, Stage.SETTLE if is_unchanged else stage)
        case outcomes.RoutingStarted():  # a resume may have been given --no-audit
            return _enter_stage(job, stage, spec)
    assert_never(outcome)


def _list_attempt_stages(job: Job) -> list[Stage]:
    if not job.has_executor:
        return [Stage.VALIDATE, Stage.CHECK]
    # An agent loop begins at TOOL, on the machine that has the files.
    return [Stage.TOOL] if job.effective_step.tools else [Stage.GENERATE, Stage.VALIDATE, Stage.CHECK]


def _advance_stage(job: AnyJob, stage: Stage | None, spec: RunSpec) -> Transition:
    return _enter_stage(job, list_later_stages(job, stage)[0], spec)


def _enter_stage(job: AnyJob, stage: Stage | None, spec: RunSpec) -> Transition:
    if stage is Stage.AUDIT and isinstance(job, Job) and not needs_audit(job, spec):
        return _advance_stage(job, stage, spec)
    return Transition(job, stage)


def _can_resume(job: Job, suspended: Job) -> bool:
    """Return whether `suspended` holds a model's reply to the request that `job` would make."""
    new, old = job.progress, suspended.progress
    if new.verify_only or (new.escalated and not old.escalated) or new.hint not in ("", old.hint):
        return False
    is_same_task = isinstance(job, FoldJob) or job.step == suspended.step  # a fold's key is a digest
    return is_same_task and bool(suspended.attempts or suspended.pending_samples or suspended.loop.is_active)


def _complete_stage(before: Job, stage: Stage | None, job: Job, spec: RunSpec) -> Transition:
    if job.engine_errors.since:
        job = replace(job, engine_errors=EngineErrorCounts())
    if job.progress.folds:
        return Transition(job, Stage.GATHER, is_held=True)
    if job.loop.is_active:
        return Transition(job, Stage.TOOL if job.loop.pending else Stage.TURN)
    if not (job.attempts and (failure := job.attempt.failure)):
        return _advance_stage(job, stage, spec)
    # A recheck is logged only if it fails differently.
    previous = before.attempts[job.progress.current].failure if stage is Stage.CHECK else None
    is_repeated = previous and normalize_cause(job.step, previous) == normalize_cause(job.step, failure)
    return replace(_decide_retry(job, spec), failure=failure, failed_attempt=None if is_repeated else job)


def _decide_retry(job: Job, spec: RunSpec) -> Transition:
    """After a failed attempt: validate another sample, retry, recheck later, or settle as failed."""
    if job.progress.has_waited:
        return Transition(job, Stage.CHECK if job.progress.rechecks else Stage.SETTLE)
    if job.pending_samples:
        sample = replace(job.pending_samples[0], spare=True)
        job = replace(job, pending_samples=job.pending_samples[1:])
        return Transition(job.with_new_attempt(sample), Stage.VALIDATE)
    is_capped = job.effective_step.tools and job.loop.find_reached_limit(spec.settings.agent)
    if job.has_executor and not is_capped and len(job.counted_attempts) <= spec.settings.run.max_step_retries:
        return Transition(job, _list_attempt_stages(job)[0])
    # A check may have failed because an earlier step has not written one of its files yet.
    gates = (attempt.failure and attempt.failure.gate for attempt in job.attempts)
    if rechecks := tuple(index for index, gate in enumerate(gates) if gate is Gate.CHECK):
        return Transition(job.with_progress(has_waited=True, rechecks=rechecks), Stage.CHECK, is_held=True)
    return Transition(job, Stage.SETTLE)


def _fail_job(job: AnyJob, stage: Stage | None, failure: Failure) -> Transition:
    """Go to the stage that records `failure`. Stop the run if that stage has itself failed to record one."""
    if isinstance(job, TreeCheckJob):
        if not job.failure:
            return Transition(replace(job, failure=failure), Stage.CHECK_TREE, failure=failure)
    elif not (stage is Stage.SETTLE and job.progress.failure):
        return Transition(job.with_progress(failure=failure), Stage.SETTLE, failure=failure)
    cause = f"Step {job.key}: {failure.cause}"
    result = RunResult(ResultKind.BROKEN, cause, "Fix that, then: crew run --resume")
    return Transition(job, stage, DEFER_SECONDS, failure=failure, run_result=result)


def _restart_job(job: AnyJob, stage: Stage | None, message: str) -> Transition:
    if isinstance(job, TreeCheckJob) or job.progress.restarts >= MAX_RESTARTS or job.progress.verify_only:
        failure = Failure(Gate.CONTEXT, "its files kept changing while it worked", message)
        return _fail_job(job, stage, failure)
    job = job.with_progress(restarts=job.progress.restarts + 1, current=0, has_waited=False, rechecks=())
    return Transition(job.without_results(), Stage.GATHER)


def _handle_engine_error(
    job: Job, stage: Stage | None, error: outcomes.EngineFailed, spec: RunSpec
) -> Transition:
    """Fail the attempt if the engine rejected the request. Otherwise repeat the call after a delay."""
    if error.kind in (ErrorKind.REJECTED, ErrorKind.OVER_WINDOW):
        failure = Failure(Gate.ENGINE, f"{error.engine}: {error.kind}", error.message)
        if stage is not Stage.GENERATE:
            return _fail_job(job, stage, failure)
        attempt = Attempt(engine=error.engine, failure=failure)
        return _complete_stage(job, stage, job.with_new_attempt(attempt), spec)
    since = job.engine_errors.since or error.failed_at
    errors = replace(job.engine_errors, since=since, message=error.message)
    if error.kind is ErrorKind.RATE_LIMITED and errors.rate_limit_count < MAX_RATE_LIMIT_RETRIES:
        retry_count = errors.rate_limit_count
        errors = replace(errors, rate_limit_count=retry_count + 1)
    else:  # the router stops selecting an engine after run.max_transport_retries of these
        retry_count = errors.by_engine.get(error.engine, 0)
        errors = replace(errors, by_engine=errors.by_engine | {error.engine: retry_count + 1})
    delay_seconds = compute_backoff_seconds(error.kind, retry_count, error.retry_after)
    return Transition(replace(job, engine_errors=errors), stage, delay_seconds)
