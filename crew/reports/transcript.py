"""A one-line description of every event, and its long texts as sections."""

import json
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from crew.engines.call import Message
from crew.reports.event_summary import summarize_event
from crew.text import format_duration, to_one_line
from crew.workflow import events


class SectionType(StrEnum):
    PROMPT = "prompt"
    REPLY = "reply"
    DIFF = "diff"
    CHECKS = "checks"
    VERDICT = "verdict"
    TOOLS = "tools"


class Section(NamedTuple):
    section_type: SectionType
    heading: str
    text: str = ""
    passed: bool | None = None


def describe_event(event: events.Event) -> str:
    """Return a one-line description, also for the events that have no progress line."""
    match event:
        case events.StepStarted():
            line = f"step {event.step}: {event.title}"
        case events.ModelCalled() if not event.fault:
            line = f"step {event.step}: " if event.step else ""
            line += f"{event.role} on {event.engine}, {event.prompt_tokens:,} + {event.reply_tokens:,} tokens"
            line += f", {format_duration(event.seconds)}" + ", cut" * event.cut + ", paid" * event.paid
        case events.ToolCalled():
            line = f"step {event.step}: turn {event.turn}, {event.tool or 'no call'}"
            line += f", corrected: {event.slip}" if event.slip else f", {format_duration(event.seconds)}"
        case events.AttemptEnded() if not event.failure:
            line = f"step {event.step}: attempt {event.attempt} passed"
        case events.TreeChecked():
            line = f"{event.key}: {'failed' if event.outcome.failure else 'passed'}: {event.outcome.title}"
        case events.RunEnded():
            line = f"{event.ending.kind} {event.ending.cause}"
        case _:
            line = "; ".join(summarize_event(event))
    return to_one_line(line, 400)


def iter_prompt_sections(messages: tuple[Message, ...]) -> Iterator[Section]:
    return (Section(SectionType.PROMPT, message.role, message.content) for message in messages)


def iter_sections(event: events.Event) -> Iterator[Section]:
    match event:
        case events.ModelCalled():
            yield from iter_prompt_sections(event.messages)
            if event.fault:
                yield Section(SectionType.REPLY, "no reply", event.fault, passed=False)
            else:
                yield Section(SectionType.REPLY, "reply", event.reply)
        case events.ToolCalled():
            call = f"{event.tool} {json.dumps(event.arguments, ensure_ascii=False)}"
            yield Section(SectionType.TOOLS, call if event.tool else "no call", event.result, not event.slip)
        case events.AttemptEnded():
            yield from _iter_attempt_sections(event)
        case events.TreeChecked() if failure := event.outcome.failure:
            yield Section(SectionType.CHECKS, failure.cause, failure.detail, passed=False)


def _iter_attempt_sections(attempt: events.AttemptEnded) -> Iterator[Section]:
    if attempt.diff:
        yield Section(SectionType.DIFF, "diff", attempt.diff)
    for check in attempt.checks:
        result = "timed out" if check.exit_code is None else f"exit {check.exit_code}"
        heading = f"{check.command} ({result}, {format_duration(check.seconds)})"
        output = f"{check.output}\n{check.sandbox_hint}".strip("\n")
        yield Section(SectionType.CHECKS, heading, output, check.passed)
    if verdict := attempt.verdict:
        issues = "\n".join(f"- {issue}" for issue in verdict.issues)
        heading = "audit: pass" if verdict.passed else "audit: fail"
        yield Section(SectionType.VERDICT, heading, issues, verdict.passed)
    elif failure := attempt.failure:
        yield Section(SectionType.VERDICT, f"failed at the {failure.gate}", failure.detail, passed=False)
    else:
        yield Section(SectionType.VERDICT, "not audited")
