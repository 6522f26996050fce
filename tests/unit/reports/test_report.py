"""The Markdown report, the terminal output and the timeline."""

from markdown_it import MarkdownIt

from crew.engines.call import Reply, Request
from crew.history.event_log import LogReader, append_events, get_log_path, read_event_at
from crew.history.snapshot import Snapshot
from crew.reports.event_summary import summarize_event, summarize_run
from crew.reports.html.data import OMITTED_NOTE, build_report_data
from crew.reports.report import render_markdown
from crew.reports.timeline import read_timeline
from crew.settings.schema import Engine
from crew.step.models import Gate
from crew.text import format_duration
from crew.workflow import events
from tests.support.run_factory import INJECTION_TEXT, START_TIME, create_mixed_run


def test_untrusted_text_adds_no_markup(tmp_path_factory):
    def parse_block_types(text):
        report = render_markdown(create_mixed_run(tmp_path_factory.mktemp("run"), 10, text=text))
        assert "\x1b" not in report
        blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(report)
        assert {token.type for block in blocks for token in block.children or ()} == {"text"}
        return [block.type for block in blocks]

    assert parse_block_types(INJECTION_TEXT) == parse_block_types("plain")


def test_large_report_is_bounded_with_failures_grouped_first(tmp_path):
    run = create_mixed_run(tmp_path, 600)
    report = render_markdown(run)
    assert "120 steps failed from one cause" in report
    assert report.index("| FAILED |") < report.index("| DONE |")
    assert report.count("\n") < 260
    assert "crew retry" in report
    assert "crew retry" not in render_markdown(run, is_live=True)
    assert len(list(summarize_run(run, is_live=False))) < 20


def test_summary_indents_check_traceback(tmp_path):
    run = create_mixed_run(tmp_path, 5, text="\nTraceback (most recent call last):\nKeyError: 'port'")
    summary = "\n".join(summarize_run(run, is_live=False))
    assert "\n    KeyError: 'port'" in summary
    assert "\n    Traceback" not in summary


def test_failures_and_results_are_single_printable_lines(tmp_path):
    create_mixed_run(tmp_path, 5, text=" \x1b[2J\nstep 9: DONE")
    lines = [line for event in LogReader(get_log_path(tmp_path)) for line in summarize_event(event)]
    assert all(line.isprintable() for line in lines)
    assert sum(" failed: " in line for line in lines) == 4
    assert [sum(f": {status} Add" in line for line in lines) for status in ("DONE", "FAILED")] == [4, 1]


def test_timeline_links_attempts_to_calls_and_log_offsets(tmp_path):
    create_mixed_run(tmp_path, 5)
    log = get_log_path(tmp_path)
    timeline = read_timeline(log)
    attempts = timeline.steps["1:src/module_3.py"].attempts
    assert [(attempt.failed_gate, len(attempt.calls)) for attempt in attempts] == [
        (Gate.REPLY, 1),
        (Gate.AUDIT, 2),
        (Gate.CHECK, 1),
    ]
    assert not read_event_at(log, attempts[1].offset).verdict.passed
    assert read_event_at(log, attempts[1].offset + 1) is None
    assert sum(map(len, timeline.lanes.values())) == 13


def test_run_time_excludes_pause_before_resume(tmp_path):
    run, later = create_mixed_run(tmp_path, 1), START_TIME + 86_400
    started = events.RunStarted(at=later, run_id="r1", task="T", plan_sha="a", steps=2)
    append_events(tmp_path, [started, events.StepStarted(at=later + 2, step="2", title="T")])
    append_events(tmp_path, [started.model_copy(update={"at": later + 900})])
    assert read_timeline(get_log_path(tmp_path)).steps["2"].started == later + 2
    assert round(build_report_data(run, get_log_path(tmp_path), is_live=False)["seconds"] - run.seconds) == 2


def test_text_budget_prioritizes_failed_steps(tmp_path, monkeypatch):
    monkeypatch.setattr("crew.reports.html.data.MAX_PAGE_CHARS", 1000)
    steps = build_report_data(create_mixed_run(tmp_path, 5), get_log_path(tmp_path), is_live=False)["steps"]
    assert "item.cents" in steps[0]["attempts"][-1]["diff"]
    assert steps[-1]["attempts"][-1]["diff"] == OMITTED_NOTE


def test_long_duration_is_formatted_in_hours():
    formatted = [format_duration(seconds) for seconds in (90, 3540, 3599, 5220, 7200)]
    assert formatted == ["1 min 30 s", "59 min", "1 h", "1 h 27 min", "2 h"]


def test_cost_column_appears_for_snapshot_stored_without_cost(tmp_path):
    stored = create_mixed_run(tmp_path, 1).model_dump_json(exclude={"usage": {"__all__": {"cost"}}})
    assert '"cost"' not in stored
    run = Snapshot.model_validate_json(stored)
    assert "Cost" not in render_markdown(run)
    engine = Engine(endpoint="http://localhost/v1/messages", model="m", input_price=3, output_price=15)
    reply = Reply("", "m", prompt_tokens=200_000, reply_tokens=10_000)
    for _ in range(2):
        run.apply_event(
            events.ModelCalled.from_call("auditor", "cloud", engine, Request((), 1, 0), reply, "")
        )
    assert "| Tokens written | Cost |" in render_markdown(run)
    assert "| 400,000 | 20,000 | 1.5000 |" in render_markdown(run)
