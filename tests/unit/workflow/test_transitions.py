"""The transition function, over arbitrary sequences of stage outcomes."""

import errno
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from crew.engines.call import ErrorKind
from crew.plan.step import Step
from crew.settings.schema import Settings
from crew.step.models import Attempt, Failure, Gate
from crew.step.reduce import Fold
from crew.workflow import stage_outcomes as outcomes
from crew.workflow.backoff import MAX_BACKOFF_SECONDS
from crew.workflow.job import FoldJob, Job, Progress, Stage, TreeCheckJob
from crew.workflow.outcome import RunResult
from crew.workflow.spec import RunOptions, RunSpec
from crew.workflow.transitions import MAX_RESTARTS, compute_transition
from crew.workflow.tree_checks import CheckPurpose, TreeCheck

STEP = Step("1", 1, "One", "Do it.", ("a.txt",), ())
GATES = {Stage.VALIDATE: Gate.REPLY, Stage.CHECK: Gate.CHECK, Stage.AUDIT: Gate.AUDIT}
ATTEMPT = Attempt(engine="intern", model="small")
FAILURE = Failure(Gate.HARNESS, "crashed")


def build_spec(max_retries=0, **options):
    settings = Settings(run={"max_step_retries": max_retries})
    return RunSpec(id="r", workspace=Path("w"), node="n", settings=settings, options=RunOptions(**options))


def draw_interruption(rng, job, stage):
    choices = [
        outcomes.Deferred(),
        outcomes.RoutingStarted(),
        outcomes.Started(outcomes.SuspendedJob(job, stage)),
    ]
    if stage.calls_model:
        choices += [outcomes.EngineFailed("intern", kind, "", 1) for kind in ErrorKind]
        choices.append(outcomes.RoutingFailed(FAILURE))
    elif not job.failure:
        choices += [outcomes.Conflicted("a.txt"), outcomes.StepFailed(FAILURE)]
    return rng.choice(choices)


def simulate_stage(rng, job, stage, gate_results):
    """Return the job as the stage's handler would, and record a gate's result by attempt."""
    if stage is Stage.GENERATE:
        assert not job.progress.has_waited
        return replace(job, pending_samples=(ATTEMPT,) * rng.randrange(3)).with_new_attempt(ATTEMPT)
    if stage not in GATES:
        return job
    job = job.with_next_recheck() if stage is Stage.CHECK else job
    assert stage is not Stage.AUDIT or (job.progress.current, stage) not in gate_results
    gate_results[job.progress.current, stage] = passes = rng.random() < 0.6
    return job.with_attempt(failure=None if passes else Failure(GATES[stage], "no"))


@pytest.mark.parametrize("is_fold", [False, True])
@pytest.mark.parametrize("audit", [False, True])
@pytest.mark.parametrize("max_retries", [0, 2])
def test_job_ends_within_its_attempts_and_is_applied_only_after_every_gate(max_retries, audit, is_fold):
    spec, rng, applied_count = build_spec(max_retries, audit=audit), Random(13), 0
    first_job = FoldJob(STEP, fold=Fold("1", "digest", 800)) if is_fold else Job(STEP)
    gates = [Stage.VALIDATE, *[Stage.CHECK] * (not is_fold), *[Stage.AUDIT] * audit]
    for _ in range(150):
        transition, gate_results = compute_transition(first_job, None, outcomes.Started(), spec), {}
        for _ in range(500):
            job, stage = transition.job, transition.stage
            if stage is None:
                break
            assert len(job.counted_attempts) <= max_retries + 1 and job.progress.restarts <= MAX_RESTARTS
            assert 0 <= transition.delay_seconds <= MAX_BACKOFF_SECONDS
            if stage is Stage.GATHER:
                gate_results.clear()
            if stage is Stage.SETTLE and not job.failure:
                assert all(gate_results.get((job.progress.current, gate)) for gate in gates)
            if transition.is_held:
                outcome = outcomes.HoldReleased(rng.randrange(2))
            elif rng.random() < 0.15:
                outcome = draw_interruption(rng, job, stage)
            else:
                outcome = outcomes.Completed(simulate_stage(rng, job, stage, gate_results))
            is_resume = isinstance(outcome, outcomes.Started)
            transition = compute_transition(first_job if is_resume else job, stage, outcome, spec)
        assert stage is None
        applied_count += not job.failure
        if job.failure and not job.progress.failure:
            assert len(job.counted_attempts) == max_retries + 1
    assert 0 < applied_count < 150


def test_engine_error_repeats_the_stage_with_a_growing_delay():
    job, delays = Job(STEP), []
    for _ in range(3):
        error = outcomes.EngineFailed("intern", ErrorKind.SERVER_ERROR, "500", 1)
        transition = compute_transition(job, Stage.GENERATE, error, build_spec())
        job = transition.job
        delays.append(transition.delay_seconds)
        assert (transition.stage, job.attempts) == (Stage.GENERATE, ())
    assert delays == [0.5, 1.5, 4.5]
    completed = outcomes.Completed(job.with_new_attempt(ATTEMPT))
    assert not compute_transition(job, Stage.GENERATE, completed, build_spec()).job.engine_errors.by_engine


def test_conflict_restarts_the_step_until_the_limit():
    job = Job(STEP)
    for expected_stage in [Stage.GATHER] * MAX_RESTARTS + [Stage.SETTLE]:
        assert (job.attempts, job.failure) == ((), None)
        conflict = outcomes.Conflicted("a.txt")
        transition = compute_transition(job.with_new_attempt(ATTEMPT), Stage.SETTLE, conflict, build_spec())
        job = transition.job
        assert transition.stage is expected_stage
    assert job.failure.gate is Gate.CONTEXT


def test_item_outside_the_audit_share_is_audited_after_a_failure():
    job = Job(replace(STEP, is_drawn=False)).with_new_attempt(ATTEMPT)
    for retried, expected_stage in ((frozenset(), Stage.SETTLE), (frozenset({"1"}), Stage.AUDIT)):
        spec = build_spec(retried=retried)
        assert compute_transition(job, Stage.CHECK, outcomes.Completed(job), spec).stage is expected_stage


@pytest.mark.parametrize(("cause", "is_logged"), [("first", False), ("second", True)])
def test_recheck_is_logged_only_if_it_fails_differently(cause, is_logged):
    job = Job(STEP).with_new_attempt(Attempt(failure=Failure(Gate.CHECK, "first")))
    job = job.with_progress(has_waited=True, rechecks=(0,))
    checked = job.with_next_recheck().with_attempt(failure=Failure(Gate.CHECK, cause))
    transition = compute_transition(job, Stage.CHECK, outcomes.Completed(checked), build_spec())
    assert (transition.stage, bool(transition.failed_attempt)) == (Stage.SETTLE, is_logged)


@pytest.mark.parametrize(
    ("job", "expected_stage"),
    [
        (Job(STEP), Stage.VALIDATE),
        (Job(STEP, Progress(hint="Try this.")), Stage.GATHER),
        (Job(STEP, Progress(escalated=True)), Stage.GATHER),
        (Job(STEP, Progress(verify_only=True)), Stage.GATHER),
        (Job(replace(STEP, instructions="Do more.")), Stage.GATHER),
    ],
)
def test_suspended_reply_is_reused_only_for_the_same_request(job, expected_stage):
    suspended = outcomes.SuspendedJob(Job(STEP).with_new_attempt(ATTEMPT), Stage.VALIDATE)
    assert compute_transition(job, None, outcomes.Started(suspended), build_spec()).stage is expected_stage


@pytest.mark.parametrize(
    ("job", "stage"),
    [(Job(STEP), Stage.SETTLE), (TreeCheckJob(TreeCheck(CheckPurpose.FINAL, "make", ())), Stage.CHECK_TREE)],
)
def test_run_stops_if_a_failure_cannot_be_recorded(job, stage):
    first = compute_transition(job, stage, outcomes.StepFailed(FAILURE), build_spec())
    assert (first.stage, first.job.failure, first.run_result) == (stage, FAILURE, None)
    second = compute_transition(first.job, stage, outcomes.StepFailed(FAILURE), build_spec())
    assert "crashed" in second.run_result.cause


@pytest.mark.parametrize(
    ("code", "verb"), [(errno.ENOSPC, "write"), (errno.EACCES, "access"), (errno.EIO, "access")]
)
def test_only_storage_errors_are_reported_as_failed_writes(code, verb):
    assert RunResult.from_error(OSError(code, "Reason", "a.txt")).cause == f"Cannot {verb} a.txt: Reason."
