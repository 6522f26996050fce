"""Writes the event log and snapshot of synthetic runs, for tests of reports and the console."""

import random

from crew.engines.call import Message
from crew.history.event_log import append_events
from crew.history.snapshot import Snapshot
from crew.step.models import Failure, Gate, Verdict
from crew.workflow import events
from crew.workflow.outcome import Outcome, ResultKind, Review, RunResult, Status
from crew.workspace.diff import format_unified_diff
from crew.workspace.models import CheckResult
from crew.workspace.state_directory import ensure_state_directory

INJECTION_TEXT = (
    '</script><script>window.ran=1</script><img src=x onerror="window.ran=1"><!-- ${1} $data '
    "[link](https://example.com) ![i](x.png) www.example.com | **b** `c` \x1b[2J\u202e\n```\n# heading\n<b>"
)
BEFORE = "def total(items):\n    return sum(item.price for item in items)\n"
AFTER = 'def total(items):\n    """The sum, in cents."""\n    return sum(item.cents for item in items)\n'
START_TIME = 1_800_000_000.0
SLOTS = 4


def make_step_key(number):
    return f"1:src/module_{number}.py"


def _generate_step_events(number, text, is_failing):
    """Yield the events of step `number`. Steps take two seconds each and run four at a time."""
    key, title = make_step_key(number), f"Describe src/module_{number}.py"
    at = START_TIME + 0.1 + number * 2 / SLOTS
    call = {"step": key, "slot": number % SLOTS, "prompt_tokens": 500, "reply_tokens": 50}
    call["messages"] = (Message("system", "Write files."), Message("user", f"About {number}: {text}"))
    failure = Failure(Gate.CHECK, "`pytest -q` failed", text) if is_failing else None
    intern = {"role": "executor", "engine": "intern", "model": "small", "host": "localhost:11434"}
    manager = {"role": "auditor", "engine": "manager", "model": "large", "host": "localhost:8000"}
    yield events.StepStarted(at=at, step=key, title=title)
    yield events.ModelCalled(at=at + 1.3, seconds=1.2, reply=f"Reply {number}: {text}", **intern, **call)
    yield events.ToolCalled(
        at=at + 1.4, step=key, turn=1, tool="fs.read", arguments={"path": "a"}, result=text
    )
    if not is_failing:
        yield events.ModelCalled(at=at + 1.8, seconds=0.3, reply='{"verdict": "pass"}', **manager, **call)
    yield events.AttemptEnded(
        at=at + 1.9,
        step=key,
        attempt=1,
        diff=f"--- a/notes.md\n+++ b/notes.md\n@@ -1 +1 @@\n-old\n+{text}\n",
        checks=(CheckResult("pytest -q", not is_failing, int(is_failing), text, 0.2),),
        verdict=None if is_failing else Verdict(True, (text,)),
        failure=failure,
    )
    status = Status.FAILED if is_failing else Status.DONE
    outcome = Outcome(status, 1, title, failure=failure, started=at, ended=at + 1.95)
    yield events.StepsEnded(at=at + 1.95, outcomes={key: outcome})


def create_run(
    workspace, steps, *, text="some text", failing=(), run_id="20270115-080000-000abcd", ends=True
):
    """Write a run of `steps` single-attempt steps and return its events. `failing` holds step numbers."""
    run_fields = {"run_id": run_id, "task": "Describe every module", "plan_sha": "ab" * 32}
    stream = [event for n in range(steps) for event in _generate_step_events(n, text, n in failing)]
    stream.sort(key=lambda event: event.at)
    stream.insert(0, events.RunStarted(at=START_TIME, steps=steps, **run_fields))
    ending = events.RunEnded(
        at=stream[-1].at + 0.1, ending=RunResult(ResultKind.FAILED if failing else ResultKind.COMPLETED)
    )
    stream = [*stream, ending] if ends else stream[:-1]
    pending = {
        make_step_key(number): Outcome(title=f"Describe src/module_{number}.py") for number in range(steps)
    }
    save_run(workspace, stream, pending, plan_file="plan.json")
    return stream


def save_run(workspace, stream, steps, **snapshot_fields):
    """Write `stream`, which starts with RunStarted, to the log. Save and return the resulting snapshot."""
    run_fields = {name: getattr(stream[0], name) for name in ("run_id", "task", "plan_sha")}
    run = Snapshot(**run_fields, resumed_at=START_TIME, steps=steps, **snapshot_fields)
    for event in stream:
        run.apply_event(event)
    ensure_state_directory(workspace)
    run.log_bytes = append_events(workspace, stream)
    run.save_state(workspace)
    return run


def create_mixed_run(workspace, count, *, every=5, text="", slots=4):
    """Write a run where, of each `every` steps, the second is retried and the fourth fails.

    `text` is appended to every string field.
    """
    rng, keys = random.Random(1), [make_step_key(n) + text for n in range(count)]
    task = f"Document every module{text}"
    log = [events.RunStarted(at=START_TIME, run_id="r1", task=task, plan_sha="ab" * 32, steps=count)]
    slot_free_times = {"intern": [START_TIME] * slots, "manager": [START_TIME] * 2}

    def record_call(key, engine, role, earliest_start, seconds):
        slot = slot_free_times[engine].index(min(slot_free_times[engine]))
        at = slot_free_times[engine][slot] = max(slot_free_times[engine][slot], earliest_start) + seconds
        names = {"engine": engine + text, "model": f"{engine}-model{text}", "host": engine + text}
        tokens = {"prompt_tokens": 900, "reply_tokens": int(seconds * 40), "seconds": seconds}
        log.append(
            events.ModelCalled(
                at=at, step=key, role=role, slot=slot, messages=(), reply=f"Sure!{text}", **names, **tokens
            )
        )
        return at

    for n, key in enumerate(keys):
        title, started_at = f"Add docstrings{text}", min(slot_free_times["intern"])
        log.append(events.StepStarted(at=started_at, step=key, title=title))
        gates = {1: [Gate.CHECK, None], 3: [Gate.REPLY, Gate.AUDIT, Gate.CHECK]}.get(n % every, [None])
        at = started_at
        for number, gate in enumerate(gates, 1):
            at = record_call(key, "intern", "executor", at, rng.uniform(4, 12)) + 0.3
            if gate in (None, Gate.AUDIT):
                at = record_call(key, "manager", "auditor", at, rng.uniform(1, 3))
            log.append(attempt := _make_attempt_event(key, number, gate, text, at))
        failure = attempt.failure
        passed = {"review": Review.AUDITED, "changed": (key[2:],)}
        outcome = Outcome(
            *(Status.FAILED if failure else Status.DONE, len(gates), title, "intern", f"intern{text}"),
            **({"failure": failure, "cause": f"`pytest` exited 1{text}"} if failure else passed),
            started=started_at,
            ended=at,
        )
        log.append(events.StepsEnded(at=at, outcomes={key: outcome}))
    log.sort(key=lambda event: event.at)
    log.append(
        events.RunEnded(
            at=log[-1].at, ending=RunResult(ResultKind.FAILED if count > 3 else ResultKind.COMPLETED)
        )
    )
    pending, notices = dict.fromkeys(keys, Outcome()), [text] if text else []
    return save_run(workspace, log, pending, plan_file=f"plan.json{text}", notices=notices)


def _make_attempt_event(key, number, gate, text, at):
    passed = gate is not Gate.CHECK
    output = ("2 passed" if passed else "E   AttributeError: no attribute 'cents'\n1 failed") + text
    issue = f"The docstring does not say what `items` holds.{text}"
    failures = {
        Gate.REPLY: Failure(Gate.REPLY, f"the reply holds no file{text}", f"Give it in a block.{text}"),
        Gate.CHECK: Failure(Gate.CHECK, f"`pytest -q` exited 1{text}", output),
        Gate.AUDIT: Failure(Gate.AUDIT, "the auditor did not pass it", issue),
    }
    checks = (CheckResult(f"pytest -q{text}", passed, int(not passed), output, 0.3),)
    return events.AttemptEnded(
        at=at,
        step=key,
        attempt=number,
        diff="" if gate is Gate.REPLY else format_unified_diff(key[2:], BEFORE, AFTER + text),
        checks=() if gate is Gate.REPLY else checks,
        verdict={None: Verdict(True), Gate.AUDIT: Verdict(False, (issue,))}.get(gate),
        failure=failures.get(gate),
    )
