"""released_jobs/ has job hashes exactly as each released commit stored them for a resume."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from crew.plan.step import Step
from crew.state.job_store import JobStore
from crew.state.run_store import RunStore
from crew.step.reduce import Fold
from crew.workflow.job import FoldJob, Job, Stage
from crew.workflow.stage_outcomes import Started
from crew.workflow.transitions import compute_transition

STEP = Step("1", 1, "One", "Do it.", ("a.txt",), ())


@pytest.mark.parametrize("commit", ["791b392", "9db7262"])
def test_released_jobs_resume_with_their_replies(run: RunStore, commit):
    file = Path(__file__).with_name("released_jobs") / f"{commit}.json"
    for key, fields in json.loads(file.read_text()).items():
        run.connection.redis.hset(f"{run.key}:job:{key}", mapping=fields)
    jobs = JobStore(run)

    def resume_job(job, expected_stage):
        transition = compute_transition(job, None, Started(jobs.load_suspended_job(job.key)), run.load_spec())
        assert jobs.admit_job(transition, None)
        return jobs.claim_lease(job.key, expected_stage, "").job

    sampled = resume_job(Job(STEP), Stage.VALIDATE)
    assert (sampled.attempt.reply, sampled.pending_samples[0].reply) == ("first sample", "second sample")
    fold = Fold("1", "0123456789abcdef", 800)
    folding = resume_job(FoldJob(STEP, fold=fold), Stage.VALIDATE)
    assert (folding.fold, folding.step, folding.attempt.reply) == (fold, STEP, "notes")
    agent = resume_job(Job(replace(STEP, key="2", id=2, tools=("fs",))), Stage.TOOL)
    assert agent.loop.pending.reply == "tool call"
    progress = jobs.load_suspended_job("3").job.progress
    assert progress.verify_only and progress.folds == (Fold("3", "fedcba9876543210", 800),)
    assert not jobs.load_suspended_job("final:make").job.attempts
