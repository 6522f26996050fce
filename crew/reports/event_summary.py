"""Plain-text progress lines for events, and the summary of a run."""

from collections.abc import Iterator

from crew.history.snapshot import Snapshot
from crew.reports.findings import format_headline, list_findings, suggest_commands
from crew.step.reply.feedback import summarize_output
from crew.step_key import StepKey
from crew.text import escape_controls, format_count, format_duration, format_list, to_one_line
from crew.workflow import events
from crew.workflow.outcome import Outcome, Status
from crew.workflow.tree_checks import CheckPurpose

MAX_FINDINGS, MAX_NAMES, MAX_DETAIL_LINES = 8, 8, 8


def summarize_event(event: events.Event) -> Iterator[str]:
    """Yield the progress lines for `event`; routine events yield none."""
    match event:
        case events.RunStarted():
            step_count = format_count(event.steps, "step")
            yield f"{to_one_line(event.task)} ({step_count}, plan {event.plan_sha[:12]})"
        case events.AttemptEnded() if event.failure:
            yield to_one_line(f"step {event.step}: attempt {event.attempt} failed: {event.failure.cause}")
        case events.ModelCalled() if event.fault:
            yield to_one_line(f"step {event.step}: the call to {event.engine} failed: {event.fault}")
        case events.ToolCalled():
            call = " ".join([event.tool, *map(str, event.arguments.values())]).strip()
            tool_error = f"({event.slip}) " if event.slip else ""
            yield to_one_line(f"step {event.step}: turn {event.turn}: {tool_error}{call}", 110)
        case events.StepsEnded():
            yield from _format_outcomes(event.outcomes)
        case events.TreeChecked() if not CheckPurpose.BASELINE.matches_key(event.key):
            result = "failed" if event.outcome.failure else "passed"
            yield to_one_line(f"{StepKey(event.key).step_id} check {result}: {event.outcome.title}")
        case events.Notice():
            yield escape_controls(event.text)


def summarize_run(run: Snapshot, *, is_live: bool) -> Iterator[str]:
    yield format_headline(run, is_live=is_live)
    all_findings = list_findings(run)
    for finding in all_findings[:MAX_FINDINGS]:
        yield f"{finding.mark} {finding.format_line(MAX_NAMES)}"
        detail = summarize_output(finding.detail).splitlines()[-MAX_DETAIL_LINES:]
        yield from (f"    {line[:200]}" for line in detail)
    if len(all_findings) > MAX_FINDINGS:
        yield f"…and {len(all_findings) - MAX_FINDINGS:,} more."
    if is_live:
        yield "Follow it with: crew status --watch"
        return
    if run.ending:
        yield "The report is .crew/run_report.md."
    commands = suggest_commands(run)
    width = max((len(command) for command, _ in commands), default=0)
    yield from (f"  {command:{width}}  {description}" for command, description in commands)


def _format_outcomes(outcomes: dict[str, Outcome]) -> Iterator[str]:
    first = next(iter(outcomes.values()))
    if first.reused or first.status is Status.BLOCKED:
        state = "unchanged since an earlier run" if first.reused else "BLOCKED"
        keys = format_list(tuple(outcomes), MAX_NAMES)
        yield to_one_line(f"{format_count(len(outcomes), 'step')} {state}: {keys}")
        return
    for key, outcome in outcomes.items():
        attempts_text = f", {outcome.attempts} attempts" if outcome.attempts > 1 else ""
        elapsed = format_duration(outcome.ended - outcome.started)
        line = f"step {key}: {outcome.status} {outcome.title} ({elapsed}{attempts_text})"
        yield to_one_line(f"{line}: {outcome.failure.cause}" if outcome.failure else line, 300)
