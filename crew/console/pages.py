"""Renders the detail pages as lines of plain text, each with one style."""

import shlex
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from crew.console.view_model import RunViewModel
from crew.history.event_log import read_event_at
from crew.reports.findings import list_findings
from crew.reports.timeline import CallRecord
from crew.reports.transcript import Section, SectionType, describe_event, iter_prompt_sections, iter_sections
from crew.state.live_replies import PartialReply
from crew.text import format_count, format_duration
from crew.workflow.events import Event, StepsEnded

SLOTS, RUN = "slots", "run"
PAGES: tuple[str, ...] = (*SectionType, SLOTS, RUN)
MAX_PAGE_CHARS = 100_000
SLOTS_WINDOW_SECONDS = 600
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class Line(NamedTuple):
    text: str
    style: str = ""


def format_clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def render_step_page(
    model: RunViewModel, key: str, section_type: SectionType, partial_reply: PartialReply | None
) -> list[Line]:
    """Render the sections of step `key`, newest first. A streaming reply fills the page."""
    lines: list[Line] = []
    if partial_reply and section_type is SectionType.REPLY:
        return [Line("".join(partial_reply.pieces)[-MAX_PAGE_CHARS:] + "▌")]
    if partial_reply and section_type is SectionType.PROMPT:
        title = f"{partial_reply.role} on {partial_reply.engine}, in flight"
        lines += _render_block(title, iter_prompt_sections(partial_reply.messages))
    remaining_chars = MAX_PAGE_CHARS
    for offset in reversed(model.offsets.get(key, ())):
        if remaining_chars <= 0:
            return [*lines, Line(f"Earlier events: crew log --full --step {shlex.quote(key)}", "dim")]
        event = read_event_at(model.record.log_path, offset)
        if event and (block := _render_event(event, key, section_type)):
            lines += block
            remaining_chars -= sum(len(line.text) for line in block)
    if lines:
        return lines
    outcome = model.run.steps.get(key)
    is_reused = outcome and outcome.reused
    return [Line("Unchanged since an earlier run." if is_reused else f"No {section_type} so far.", "dim")]


def _render_event(event: Event, key: str, section_type: SectionType) -> list[Line]:
    if isinstance(event, StepsEnded):
        outcome = event.outcomes.get(key)
        if not (outcome and section_type is SectionType.VERDICT and outcome.failure) or outcome.attempts:
            return []
        failure = outcome.failure  # it failed before any attempt, so only this event has the cause
        return _render_block(outcome.status, [Section(section_type, failure.cause, failure.detail, False)])
    sections = [section for section in iter_sections(event) if section.section_type is section_type]
    return _render_block(describe_event(event).removeprefix(f"step {key}: "), sections) if sections else []


def _render_block(title: str, sections: Iterable[Section]) -> list[Line]:
    lines = [Line(title, "bold")]
    for section in sections:
        if section.heading != section.section_type:
            mark, style = {True: ("✓ ", "green"), False: ("✗ ", "red"), None: ("", "cyan")}[section.passed]
            lines.append(Line(mark + section.heading, style))
        text = section.text[:MAX_PAGE_CHARS].rstrip("\n")
        if section.section_type is SectionType.DIFF:
            lines += (Line(line, _DIFF_STYLES.get(line[:1], "")) for line in text.split("\n"))
        elif text:
            lines.append(Line(text))
        if len(section.text) > MAX_PAGE_CHARS:
            lines.append(Line("`crew log --full` shows the rest.", "dim"))
    return [*lines, Line("")]


def render_run_page(model: RunViewModel) -> list[Line]:
    """Render the findings of an ended run, then the progress lines, newest first."""
    findings = list_findings(model.run) if model.run.ending else []
    lines = [Line(finding.format_line(8), "red" if finding.is_fault else "yellow") for finding in findings]
    return lines + [Line(f"{format_clock(at):>5} {text}") for at, text in reversed(model.progress_lines)]


def render_slots_page(model: RunViewModel, timestamp: float, width: int) -> list[Line]:
    """Render one bar per slot; a cell's shade is the share of its time spent in completed calls."""
    timeline = model.timeline
    if not timeline.lanes:
        return [Line("No call has ended so far.", "dim")]
    execution = timeline.executions[-1]
    end = max(execution.ended if execution.ending else timestamp, execution.started + 0.001)
    start, cells = max(execution.started, end - SLOTS_WINDOW_SECONDS), max(1, width - 24)
    axis = f"{'':4}{format_duration(end - start)} ago"[: cells + 1].ljust(cells + 1) + "now"
    lines, host = [Line(axis, "dim")], None
    for lane, calls in sorted(timeline.lanes.items()):
        if lane.host != host:
            lines.append(Line(f"{calls[-1].engine} at {(host := lane.host)}", "bold"))
        shares = _compute_utilization(calls, start, end, cells)
        bar = "".join("·░▒▓█"[min(4, int(share * 4 + 0.75))] for share in shares)
        totals = f"{sum(shares) / cells:4.0%} {format_count(len(calls), 'call')}"
        lines.append(Line(f"{lane.slot:3} {bar} {totals}", "cyan"))
    return lines


def _compute_utilization(calls: list[CallRecord], start: float, end: float, cells: int) -> list[float]:
    shares, scale = [0.0] * cells, cells / (end - start)
    for call in takewhile(lambda call: call.ended >= start, reversed(calls)):
        left, right = max(0, (call.started - start) * scale), min(cells, (call.ended - start) * scale)
        for cell in range(int(left), min(cells, int(right) + 1)):
            shares[cell] = min(1, shares[cell] + max(0, min(right, cell + 1) - max(left, cell)))
    return shares
