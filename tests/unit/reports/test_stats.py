import json

import pytest

from crew.history.snapshot import Snapshot, Usage
from crew.reports.ledger import record_run
from crew.reports.stats import Rate, format_stats, read_stats
from crew.workflow.outcome import Outcome, ResultKind, RunResult, Status

DONE_OUTCOME = Outcome(Status.DONE, 1, executor="intern", engine="small")
RETRIED_OUTCOME = Outcome(Status.DONE, 2, executor="intern", engine="small")
FAILED_OUTCOME = Outcome(Status.FAILED, 3, executor="manager", engine="large", cause="`pytest` exited 1")


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.jsonl"


def add_run(ledger, run_id, *outcomes, model="s", **fields):
    usage = {"small": Usage(model, False, 4, 1, 900, 100, 2.0), "large": Usage("l", True, 1, 0, 40, 10, 1.0)}
    steps = {str(n): outcome for n, outcome in enumerate(outcomes)}
    run = Snapshot(run_id=run_id, task="T", plan_sha="a", plan_file="p", steps=steps, usage=usage, **fields)
    run.ending = run.ending or RunResult(
        ResultKind.FAILED if FAILED_OUTCOME in outcomes else ResultKind.COMPLETED
    )
    record_run(str(ledger), ledger.parent, run)


def test_rates_count_only_attempted_steps(ledger):
    add_run(ledger, "a", DONE_OUTCOME, RETRIED_OUTCOME, FAILED_OUTCOME, Outcome(Status.BLOCKED))
    add_run(ledger, "b", DONE_OUTCOME, Outcome(Status.DONE, reused=True))
    stats = read_stats(str(ledger))
    assert (stats.runs, stats.steps, stats.first_attempt) == (Rate(1, 2), Rate(3, 4), Rate(2, 4))
    assert stats.executors == {"intern": Rate(3, 3), "manager": Rate(0, 1)}
    small = stats.engines["small"]
    assert (small.steps, small.calls, small.tokens_a_second) == (Rate(3, 3), Rate(6, 8), 50)
    text = "\n".join(format_stats(stats, str(ledger)))
    assert all(part in text for part in ("75% (3 of 4)", "2,000 local, 100 paid", "1  `pytest` exited 1"))
    assert json.loads(json.dumps(stats.to_json()))["engines"]["small"] == {
        "model": "s",
        "steps": {"passed": 3, "total": 3, "percent": 100},
        "calls": {"passed": 6, "total": 8, "percent": 75},
        "tokens_a_second": 50,
    }
    assert read_stats(str(ledger), last=1).runs == Rate(1, 1)


def test_retried_run_keeps_one_line_and_is_not_first_attempt_success(ledger):
    add_run(ledger, "a", FAILED_OUTCOME, skill_proposal="say-ok")
    add_run(ledger, "b", DONE_OUTCOME)
    add_run(ledger, "a", DONE_OUTCOME, is_continued=True)
    lines = [json.loads(line) for line in ledger.read_text().splitlines()]
    assert [(line["run"], line["skill_proposal"]) for line in lines] == [("b", None), ("a", "say-ok")]
    stats = read_stats(str(ledger))
    assert (stats.runs, stats.first_attempt) == (Rate(2, 2), Rate(1, 2))


@pytest.mark.parametrize("kind", ResultKind)
def test_ledger_outcome_follows_run_result_when_all_steps_are_done(ledger, kind):
    add_run(ledger, "a", DONE_OUTCOME, ending=RunResult(kind))
    assert json.loads(ledger.read_text())["outcome"] == (
        "completed" if kind is ResultKind.COMPLETED else "aborted"
    )


def test_corrupt_lines_are_counted_and_skipped(ledger):
    add_run(ledger, "a", DONE_OUTCOME)
    valid_bytes = ledger.read_bytes()
    later = valid_bytes.replace(b'"version":1', b'"version":2')
    ledger.write_bytes(b"\xff\n[]\n\n" + b"[" * 5000 + b"\n" + valid_bytes + later + valid_bytes[:40])
    add_run(ledger, "b", DONE_OUTCOME)
    stats = read_stats(str(ledger))
    assert (stats.runs, stats.unreadable_lines) == (Rate(2, 2), 5)


def test_model_change_resets_engine_stats(ledger):
    add_run(ledger, "a", DONE_OUTCOME, DONE_OUTCOME)
    add_run(ledger, "b", DONE_OUTCOME, model="other")
    assert read_stats(str(ledger)).engines["small"].steps == Rate(1, 1)


def test_percent_rounds_to_0_or_100_only_when_exact():
    assert [Rate(passed, 1000).percent for passed in (0, 1, 500, 999, 1000)] == [0, 1, 50, 99, 100]


def test_missing_or_disabled_ledger_is_reported(ledger):
    assert "No run is recorded" in next(format_stats(read_stats(str(ledger)), str(ledger)))
    assert "off" in next(format_stats(read_stats(""), ""))
