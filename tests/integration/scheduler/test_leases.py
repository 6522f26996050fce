"""The job store on a real Redis, with no worker. Each race runs in a fixed order."""

from dataclasses import replace

from crew import processes
from crew.abort import AbortSignal
from crew.build import get_build_id
from crew.plan.step import Step
from crew.polling import wait_until
from crew.state.fleet_store import FleetStore, WorkerRegistration
from crew.state.ids import INSTANCE_ID
from crew.state.job_store import JobStore, Lease
from crew.state.run_store import RunStore
from crew.step.models import Attempt, Gate
from crew.workflow.events import Notice
from crew.workflow.job import Job, Route, Stage
from crew.workflow.outcome import LOST
from crew.workflow.stage_outcomes import Completed, StepFailed
from crew.workflow.transitions import Transition
from tasks.context import StageContext
from tasks.stage_runner import commit_outcome, execute_stage
from workers.supervision import redis_server

JOB = Job(Step("1", 1, "One", "Do it.", ("a.txt",), ()))
QUEUE = "workspace.here"
GENERATE, ROUTE = Transition(JOB, Stage.GENERATE), Route(QUEUE)


def claim_new_job(run: RunStore):
    assert JobStore(run).admit_job(GENERATE, ROUTE)
    return JobStore(run).claim_lease("1", Stage.GENERATE, QUEUE)


def commit_reply(lease, text):
    job = lease.job.with_new_attempt(Attempt(reply=text))
    return lease.commit(Transition(job, Stage.VALIDATE), ROUTE, [Notice(text=text)])


def expire_lease(run: RunStore):
    run.connection.redis.zadd(f"{run.key}:active", {"1": 1})


def collect_pending(run: RunStore, reclaim=False):
    return JobStore(run).collect_pending(include_collected=False, reclaim=reclaim)


def build_context(run: RunStore, lease: Lease):
    return StageContext(
        run, run.load_spec(), lease.execution_id, Stage.GENERATE, lease.job, "", AbortSignal(), lease
    )


def test_duplicate_message_gets_no_lease(run: RunStore):
    lease = claim_new_job(run)
    assert JobStore(run).claim_lease("1", Stage.GENERATE, QUEUE) is None
    assert commit_reply(lease, "once")
    assert JobStore(run).claim_lease("1", Stage.GENERATE, QUEUE) is None
    assert not commit_reply(lease, "twice")


def test_revoked_lease_cannot_commit(run: RunStore):
    jobs, revoked = JobStore(run), claim_new_job(run)
    expire_lease(run)
    assert collect_pending(run) == []  # just after Redis restarts, every lease looks expired
    (pending,) = collect_pending(run, reclaim=True)
    assert jobs.assign_route(pending, GENERATE, ROUTE)
    successor = jobs.claim_lease("1", Stage.GENERATE, QUEUE)
    assert successor.lost_lease_count == 1
    assert not revoked.renew()
    assert not commit_reply(revoked, "late")
    assert commit_reply(successor, "in time")
    assert [event.text for event in run.read_events("")[0] if event.kind == "notice"] == ["in time"]


def test_only_the_holders_successor_revokes_its_lease_early(run: RunStore):
    def build_registration(instance_id, supervisor_id="supervisor"):
        return WorkerRegistration(supervisor_id, instance_id, "here", get_build_id())

    fleet = FleetStore(run.connection)
    assert fleet.register_worker(QUEUE, build_registration(INSTANCE_ID))
    lease = claim_new_job(run)
    assert fleet.register_worker("web", build_registration("aa"))
    assert not fleet.register_worker(QUEUE, build_registration("bb", "another"))
    assert collect_pending(run) == []
    assert lease.renew()
    assert fleet.register_worker(QUEUE, build_registration("cc"))
    assert [pending.stage for pending in collect_pending(run)] == [Stage.GENERATE]
    assert not fleet.register_worker(QUEUE, build_registration(INSTANCE_ID), is_renewal=True)


def test_slow_message_still_counts_as_load(run: RunStore):
    jobs = JobStore(run)
    jobs.admit_job(GENERATE, ROUTE)
    expire_lease(run)
    (pending,) = collect_pending(run)
    assert jobs.claim_lease("1", Stage.GENERATE, QUEUE)
    assert not jobs.assign_route(pending, GENERATE, ROUTE)
    assert jobs.count_stages_by_queue() == {QUEUE: 1}


def test_repeated_collect_request_returns_its_stages_again(run: RunStore):
    JobStore(run).admit_job(GENERATE, None)
    replies = [
        run.connection.run_script("collect_pending", run.key, 0, 0, request_id) for request_id in "aab"
    ]
    assert [len(stages) for _, stages in replies] == [1, 1, 0]


def test_run_missing_from_redis_ends_as_lost(run: RunStore):
    run.connection.redis.flushall()
    assert collect_pending(run, reclaim=True) == LOST


def test_commit_survives_redis_kill(run: RunStore):
    assert commit_reply(claim_new_job(run), "kept")
    processes.find_process(redis_server.REDIS).kill()
    assert wait_until(lambda: not processes.find_process(redis_server.REDIS), 30)
    redis_server.start()
    assert JobStore(run).claim_lease("1", Stage.VALIDATE, QUEUE).job.attempt.reply == "kept"


def test_unserializable_result_fails_its_step(run: RunStore):
    lease = claim_new_job(run)
    job = replace(lease.job, attempts=(Attempt(reply="half a pair: " + chr(0xD83D)),))
    transition, route = commit_outcome(build_context(run, lease), lease, Completed(job))
    assert (transition.stage, route.queue) == (Stage.SETTLE, QUEUE)
    assert JobStore(run).claim_lease("1", Stage.SETTLE, QUEUE).job.failure.gate is Gate.HARNESS


def test_permanent_redis_error_fails_its_step(run: RunStore):
    context = build_context(run, claim_new_job(run))
    outcome = execute_stage(lambda _: run.connection.redis.lpush(run.key, "not a list"), context)
    assert isinstance(outcome, StepFailed) and "WRONGTYPE" in outcome.failure.cause
