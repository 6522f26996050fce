"""The scheduler on a real Redis and broker. The test acts as the workers."""

import json

import pytest
from redis import ConnectionError as RedisConnectionError

from crew.engines.call import Health
from crew.history.snapshot import Snapshot
from crew.state.broker import get_celery_app
from crew.state.job_store import JobStore
from crew.state.run_store import RunStore
from crew.workflow.events import StepsEnded, TreeChecked
from crew.workflow.job import Stage
from crew.workflow.outcome import CANCELLED, Outcome, ResultKind, Status
from crew.workflow.transitions import Transition
from workers.scheduler.event_recorder import EventRecorder
from workers.scheduler.run_scheduler import STEPS_PER_SLOT, RunScheduler

QUEUE = "workspace.here"


class HealthyRouter:
    """A router whose one slot and whose workers are always available."""

    def poll_fleet(self):
        pass

    def get_health(self, name):
        return Health(name)

    def count_total_slots(self):
        return 1

    def has_worker(self, queue):
        return True

    def choose_engine(self, request):
        return next(iter(request.engines))


@pytest.fixture
def start_run(open_execution, tmp_path):
    def start(*dependencies, **plan_fields):
        """Open a run with one step for each list of `dependencies`."""
        steps = [
            {"id": number, "title": "Write", "instructions": "Write it.", "target_files": [f"{number}.txt"]}
            | {"acceptance_checks": [f"test -f {number}.txt"], "depends_on": depends_on}
            for number, depends_on in enumerate(dependencies, 1)
        ]
        outcomes = {str(step["id"]): Outcome() for step in steps}
        Snapshot(run_id="r", task="", plan_sha="", plan_file="plan.json", steps=outcomes).save_state(tmp_path)
        return open_execution(json.dumps({"task": "Write files", "steps": steps, **plan_fields}))

    return start


def build_scheduler(run: RunStore):
    spec = run.load_spec()
    return RunScheduler(run, spec, EventRecorder(run, spec), HealthyRouter())


def consume_messages(run: RunStore):
    """Return the task names of each chain on the workspace's queue, by job key."""
    chains = {}
    with get_celery_app(run.connection.url).connection_for_read() as broker:
        while message := broker.default_channel.basic_get(QUEUE, no_ack=True):
            (_, key), _, embedded = message.decode()
            links = embedded["chain"] or []
            assert all(link["immutable"] for link in links)
            chains[key] = [message.headers["task"], *(link["task"] for link in reversed(links))]
    return chains


def end_job(run: RunStore, key, event, stage=Stage.GATHER):
    lease = JobStore(run).claim_lease(key, stage, QUEUE)
    assert lease.commit(Transition(lease.job, None), None, [event])


def end_step(run: RunStore, key, status=Status.DONE):
    end_job(run, key, StepsEnded(outcomes={key: Outcome(status)}))


def test_steps_start_in_dependency_order_across_scheduler_restarts(start_run):
    run = start_run([], [1], final_checks=["true"])
    scheduler = build_scheduler(run)
    assert consume_messages(run) == {}
    assert scheduler.run_iteration() is None
    tasks = [
        "gather-context",
        "web-research",
        "intern-generate",
        "validate-write",
        "check",
        "audit",
        "settle",
    ]
    assert consume_messages(run) == {"1": tasks}
    end_step(run, "1")
    scheduler = build_scheduler(run)
    scheduler.run_iteration()
    assert list(consume_messages(run)) == ["2"]
    end_step(run, "2")
    assert scheduler.run_iteration() is None
    assert consume_messages(run) == {"final:true": ["check-tree"]}
    end_job(run, "final:true", TreeChecked(key="final:true", outcome=Outcome(Status.DONE)), Stage.CHECK_TREE)
    assert scheduler.run_iteration().kind is ResultKind.COMPLETED


def test_failed_step_fails_the_run_without_starting_dependents(start_run):
    scheduler = build_scheduler(run := start_run([], [1]))
    scheduler.run_iteration()
    end_step(run, "1", Status.FAILED)
    assert scheduler.run_to_end().kind is ResultKind.FAILED
    assert list(consume_messages(run)) == ["1"]


def test_admission_is_limited_by_slots_and_ends_on_cancel(start_run):
    scheduler = build_scheduler(run := start_run(*[[]] * 80))
    scheduler.run_iteration()
    assert len(consume_messages(run)) == STEPS_PER_SLOT + run.load_spec().settings.checks.parallel
    run.request_stop(CANCELLED)
    assert scheduler.run_iteration() == CANCELLED


def test_dispatcher_resends_stage_after_failed_publish(start_run, monkeypatch):
    def fail_to_publish(signature):
        raise RedisConnectionError

    scheduler = build_scheduler(run := start_run([]))
    with monkeypatch.context() as patch:
        patch.setattr("tasks.chain.publish_signature", fail_to_publish)
        scheduler.run_iteration()
    assert consume_messages(run) == {}
    run.connection.redis.zadd(f"{run.key}:active", {"1": 1})  # the claim timeout has passed
    scheduler.run_iteration()
    assert list(consume_messages(run)) == ["1"]
    assert JobStore(run).claim_lease("1", Stage.GATHER, QUEUE)
