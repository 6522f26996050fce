"""Builds the JSON data of the HTML report. Its size is bounded, and failed steps have priority."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from crew.history.event_log import read_event_at
from crew.history.snapshot import Snapshot
from crew.reports.findings import format_headline, format_identity, list_findings, suggest_commands
from crew.reports.report import list_engine_rows
from crew.reports.timeline import AttemptRecord, CallRecord, Execution, StepHistory, Timeline, read_timeline
from crew.step.models import Gate
from crew.text import clip_middle, escape_controls
from crew.workflow.events import AttemptEnded, ModelCalled
from crew.workflow.outcome import Outcome

MAX_TEXT_CHARS, MAX_PAGE_CHARS = 40_000, 30_000_000
MAX_FINDINGS, MAX_NAMES = 50, 12
OMITTED_NOTE = "Left out to keep this page small; .crew/run_log.jsonl has it."
Json = dict[str, object]


def build_report_data(run: Snapshot, log: Path, *, is_live: bool) -> Json:
    timeline, all_findings, budget = read_timeline(log), list_findings(run), _TextBudget(log)
    clock = _RunClock(timeline.executions)
    ordered = sorted(run.steps.items(), key=lambda item: _rank_step(item[1], timeline.steps.get(item[0])))
    rows = {key: row for row, (key, _) in enumerate(ordered)}
    return {
        "task": escape_controls(run.task),
        "headline": format_headline(run, is_live=is_live),
        "identity": escape_controls(format_identity(run)),
        "tokens": {"local": run.count_tokens(paid=False), "paid": run.count_tokens(paid=True)},
        "findings": [
            {
                "heading": escape_controls(finding.heading),
                "names": [escape_controls(name) for name in finding.names[:MAX_NAMES]],
                "count": len(finding.names),
                "detail": budget.fit_text(finding.detail),
                "isError": finding.is_fault,
            }
            for finding in all_findings[:MAX_FINDINGS]
        ],
        "findingCount": len(all_findings),
        "commands": [] if is_live else [[*map(escape_controls, pair)] for pair in suggest_commands(run)],
        "seconds": clock.offsets[-1],
        "resumes": clock.offsets[1:-1],
        "lanes": list(_serialize_lanes(timeline, clock, rows)),
        "steps": [_serialize_step(key, step, timeline, clock, budget) for key, step in ordered],
        "engines": list_engine_rows(run),
    }


class _RunClock:
    """Converts Unix time to seconds since the run began, excluding the pauses between executions."""

    def __init__(self, executions: list[Execution]) -> None:
        self._start_times = [execution.started for execution in executions] or [0]
        self.offsets = list(accumulate((item.ended - item.started for item in executions), initial=0.0))

    def get_execution_index(self, timestamp: float) -> int:
        return max(bisect_right(self._start_times, timestamp) - 1, 0)

    def get_span(self, call: CallRecord) -> tuple[float, float]:
        index = self.get_execution_index(call.ended)
        shift = self.offsets[index] - self._start_times[index]
        return round(max(call.started + shift, self.offsets[index]), 3), round(call.ended + shift, 3)


class _TextBudget:
    def __init__(self, log: Path) -> None:
        self.log, self._remaining_chars = log, MAX_PAGE_CHARS

    def fit_text(self, text: str) -> str:
        """Clip `text` to MAX_TEXT_CHARS and deduct it; return a placeholder once the budget is spent."""
        if text and self._remaining_chars <= 0:
            return OMITTED_NOTE
        marker = f"\n… {{count:,}} characters. {OMITTED_NOTE}\n"
        text = escape_controls(clip_middle(text, MAX_TEXT_CHARS, marker))
        self._remaining_chars -= len(text)
        return text


def _rank_step(step: Outcome, history: StepHistory | None) -> tuple[bool, ...]:
    was_retried = bool(history and any(attempt.failed_gate for attempt in history.attempts))
    return *step.status.sort_key, not was_retried


def _serialize_lanes(timeline: Timeline, clock: _RunClock, rows: dict[str, int]) -> Iterator[Json]:
    rejected = {
        call.offset
        for history in timeline.steps.values()
        for attempt in history.attempts
        for call in attempt.calls
        if attempt.failed_gate and call.role == "executor"
    }
    for lane, calls in sorted(timeline.lanes.items()):
        bars = []
        for call in calls:
            # A fold, whose key is `STEP~n`, links to the row of its reduce step.
            row = rows.get(call.step, rows.get(call.step.rpartition("~")[0], -1))
            kind = "audit" if call.role == "auditor" else "generate"
            kind = "error" if call.failed else "rejected" if call.offset in rejected else kind
            bars.append((*clock.get_span(call), row, kind))
        engines = escape_controls(", ".join(dict.fromkeys(call.engine for call in calls)))
        yield {"host": escape_controls(lane.host), "engines": engines, "slot": lane.slot + 1, "bars": bars}


def _serialize_step(
    key: str, step: Outcome, timeline: Timeline, clock: _RunClock, budget: _TextBudget
) -> Json:
    history = timeline.steps.get(key, StepHistory())
    return {
        "key": escape_controls(key),
        "title": escape_controls(step.title),
        "status": step.status,
        "engine": escape_controls(step.engine),
        "review": "receipt held" if step.reused else step.review or "",
        "seconds": round(max(step.ended - step.started, 0), 2),
        "changed": [escape_controls(path) for path in step.changed],
        "cause": escape_controls(step.failure.cause) if step.failure else "",
        "detail": budget.fit_text(step.failure.detail) if step.failure else "",
        "attempts": [_serialize_attempt(record, clock, budget) for record in history.attempts],
        "calls": [_serialize_call(call, budget) for call in history.open_calls],
    }


def _serialize_attempt(record: AttemptRecord, clock: _RunClock, budget: _TextBudget) -> Json:
    data: Json = {
        "number": record.number,
        "execution": clock.get_execution_index(record.ended) + 1,
        "gate": record.failed_gate,
        "cause": escape_controls(record.cause),
        "calls": [_serialize_call(call, budget) for call in record.calls],
    }
    if not isinstance(event := read_event_at(budget.log, record.offset), AttemptEnded):
        return data
    data["diff"] = budget.fit_text(event.diff)
    data["checks"] = [
        {
            "command": escape_controls(check.command),
            "passed": check.passed,
            "code": check.exit_code,
            "seconds": round(check.seconds, 2),
            "output": budget.fit_text(f"{check.output}\n{check.sandbox_hint}".strip("\n")),
        }
        for check in event.checks
    ]
    if verdict := event.verdict:
        data["verdict"] = {"passed": verdict.passed, "issues": [*map(budget.fit_text, verdict.issues)]}
    if event.failure and not (event.verdict or any(not check.passed for check in event.checks)):
        data["detail"] = budget.fit_text(event.failure.detail)
    offsets = [call.offset for call in record.calls if call.role == "executor" and not call.failed]
    has_rejected_reply = record.failed_gate is Gate.REPLY and offsets
    call_event = read_event_at(budget.log, offsets[-1]) if has_rejected_reply else None
    if isinstance(call_event, ModelCalled):
        data["reply"] = budget.fit_text(call_event.reply)
    return data


def _serialize_call(call: CallRecord, budget: _TextBudget) -> tuple[str, str, float, int, int, str]:
    event = read_event_at(budget.log, call.offset) if call.failed else None
    error = budget.fit_text(event.fault) if isinstance(event, ModelCalled) else ""
    seconds = round(call.ended - call.started, 2)
    return call.role, escape_controls(call.engine), seconds, call.prompt_tokens, call.reply_tokens, error
