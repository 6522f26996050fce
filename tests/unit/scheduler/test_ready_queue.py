"""Arbitrary generate_plans, with steps ending in any order and the queue rebuilt at any point."""

from hypothesis import given
from hypothesis import strategies as st

from crew.plan.graph import build_graph
from crew.plan.step import Check, Step
from crew.workflow.outcome import Outcome, Status
from crew.workflow.spec import RunOptions
from crew.workflow.tree_checks import TreeCheckPlanner
from workers.scheduler.ready_queue import SAME_CAUSE_LIMIT, ReadyQueue


@st.composite
def generate_plans(draw):
    steps = []
    for number in range(draw(st.integers(1, 8))):
        earlier = tuple(draw(st.sets(st.integers(0, number - 1), max_size=3))) if number else ()
        for item in draw(st.sampled_from([[None], [None], ["a", "b", "c"]])):
            key = f"{number}:{item}" if item else str(number)
            steps.append(Step(key, number, "", "", (key,), (), item=item, depends_on=earlier))
    return steps


def build_queue(steps, outcomes, options, active_keys=()):
    return ReadyQueue(steps, build_graph(steps), [1] * len(steps), outcomes, options, active_keys)


def simulate_run(steps, failing, options, rng):
    """Return dependency step's final status."""
    outcomes = {step.key: Outcome() for step in steps}
    queue, started = build_queue(steps, outcomes, options), set()
    while True:
        outcomes |= {key: Outcome(Status.BLOCKED) for key in queue.take_blocked_keys()}
        step, active_keys = queue.peek_step(), sorted(queue.active_keys)
        if not (step or active_keys):
            return {key: outcome.status for key, outcome in outcomes.items()}
        if rng.random() < 0.2:
            queue = build_queue(steps, outcomes, options, active_keys)
            step = queue.peek_step()
        if step and (not active_keys or rng.random() < 0.5):
            assert step.key not in started
            assert all(
                outcomes[dependency.key].status is Status.DONE
                for dependency in steps
                if dependency.id in step.depends_on
            )
            assert options.keep_going or not any(
                outcomes[key].status.has_failed for key in failing if ":" not in key
            )
            queue.start_step()
            started.add(step.key)
            outcomes[step.key] = Outcome(Status.RUNNING)
        else:
            key = rng.choice(active_keys)
            outcomes[key] = Outcome(Status.FAILED if key in failing else Status.DONE)
            assert queue.end_step(key, outcomes[key])
            assert not queue.end_step(key, outcomes[key])
            if key not in failing:
                queue.release_dependents(key)


@given(generate_plans(), st.data(), st.booleans(), st.randoms(use_true_random=True))
def test_each_step_runs_once_after_its_dependencies_or_is_blocked(steps, data, keep_going, rng):
    failing = data.draw(st.sets(st.sampled_from([step.key for step in steps]), max_size=2))
    expected = {}
    for step in steps:
        is_unblocked = all(
            expected[dependency.key] is Status.DONE
            for dependency in steps
            if dependency.id in step.depends_on
        )
        expected[step.key] = (
            (Status.FAILED if step.key in failing else Status.DONE) if is_unblocked else Status.BLOCKED
        )
    actual = simulate_run(steps, failing, RunOptions(keep_going=keep_going), rng)
    if not keep_going and any(status.has_failed for key, status in actual.items() if ":" not in key):
        assert all(status in (expected[key], Status.PENDING) for key, status in actual.items())
    else:
        assert actual == expected


def test_step_with_longest_dependent_chain_starts_first():
    dependencies = [(), (), (1,), (2,)]
    steps = [
        Step(str(n), n, "", "", (str(n),), (), depends_on=earlier) for n, earlier in enumerate(dependencies)
    ]
    assert build_queue(steps, {step.key: Outcome() for step in steps}, RunOptions()).peek_step().key == "1"


@given(st.lists(st.sampled_from(["one", "one", "one", "other", ""]), min_size=7, max_size=7))
def test_halts_only_if_first_items_share_a_failure_cause(causes):
    steps = [Step(f"1:{n}", 1, "", "", (str(n),), (), item=str(n)) for n in range(len(causes))]
    queue = build_queue(steps, {step.key: Outcome() for step in steps}, RunOptions())
    for cause in causes:
        if step := queue.peek_step():
            queue.start_step()
            queue.end_step(step.key, Outcome(Status.FAILED if cause else Status.DONE, 1, cause=cause))
    assert queue.is_halted == (bool(causes[0]) and len(set(causes[:SAME_CAUSE_LIMIT])) == 1)


def test_rebuilt_queue_counts_only_failures_of_its_execution():
    steps = [Step(f"1:{n}", 1, "", "", (str(n),), (), item=str(n)) for n in range(SAME_CAUSE_LIMIT + 1)]
    outcomes = {step.key: Outcome(Status.FAILED, 1, cause="one", ended=10) for step in steps}
    outcomes[steps[-1].key] = Outcome()
    for since, cause in ((9, "one"), (11, "")):
        queue = build_queue(steps, outcomes, RunOptions())
        queue.replay_outcomes(since)
        assert (queue.common_cause, queue.is_halted) == (cause, bool(cause))


def test_active_shared_check_blocks_dependents_in_rebuilt_queue():
    steps = [Step(str(n), n, "", "", (str(n),), (Check(("make",), "make"),)) for n in (1, 2)]
    steps.append(Step("3", 3, "", "", ("3",), (), depends_on=(1, 2)))
    outcomes = {"1": Outcome(Status.DONE, ended=2), "2": Outcome(Status.DONE, ended=1), "3": Outcome()}
    planner = TreeCheckPlanner(steps, [], outcomes, {})
    assert planner.take_active_checks(set()) == {}
    active_checks = planner.take_active_checks({"shared:make"})
    assert list(active_checks) == ["1"]
    queue = ReadyQueue(steps, build_graph(steps), [1] * 3, outcomes, RunOptions(), (), active_checks)
    assert queue.peek_step() is None
    queue.release_dependents("1")
    assert queue.peek_step().key == "3"
