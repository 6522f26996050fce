"""Formats a run's status and diff within a fixed token budget."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from crew.history.event_log import get_log_path, read_event_at, read_latest_run
from crew.history.snapshot import Snapshot
from crew.mcp.budget import estimate_tokens, truncate_end, truncate_middle
from crew.reports.findings import format_headline, list_findings, suggest_commands
from crew.reports.timeline import read_timeline
from crew.text import format_count, to_one_line
from crew.workflow.events import AttemptEnded
from crew.workspace.secrets.discovery import get_masker
from crew.workspace.undo import get_latest_changes, iter_diffs

STATUS_TOKENS, DIFF_TOKENS = 500, 6000
MAX_ERRORS, MAX_WARNINGS, MAX_NAMES = 3, 4, 3
HEADING_TOKENS, COMMAND_TOKENS = 80, 30
_TOOLS = {"crew retry": "crew_retry", "crew run --resume": "crew_run(resume=true)", "crew diff": "crew_diff"}


def format_status(run: Snapshot, *, is_live: bool) -> str:
    """List errors first. Headings share STATUS_TOKENS equally, and error details get the remainder."""
    all_findings = list_findings(run)
    errors = [finding for finding in all_findings if finding.is_fault][:MAX_ERRORS]
    warnings = [finding for finding in all_findings if not finding.is_fault][:MAX_WARNINGS]
    issues = [*errors, *warnings]
    header = ["Needs a decision:" if errors else "Needs a look:"] if issues else []
    hidden_count = len(all_findings) - len(issues)
    footer = [f"{hidden_count:,} more: `crew report`"] if hidden_count else []
    footer += [format_headline(run, is_live=is_live), _format_next_actions(run, is_live)]
    token_budget = STATUS_TOKENS - estimate_tokens("\n".join([*header, *footer]))
    lines = []
    for index, finding in enumerate(issues):
        heading = to_one_line(f"{finding.mark} {finding.format_line(MAX_NAMES)}", 1000)
        lines.append(truncate_end(heading, min(HEADING_TOKENS, token_budget // (len(issues) - index) - 1)))
        token_budget -= estimate_tokens(lines[-1]) + 1
    for index, error in enumerate(errors):
        if error.detail and (share := token_budget // (len(errors) - index)) > 20:
            detail = f"\n  {truncate_middle(_join_last_lines(error.detail), share - 4).replace(chr(10), ' ')}"
            lines[index] += detail
            token_budget -= estimate_tokens(detail)
    return "\n".join([*header, *lines, *footer]).rstrip()


def _join_last_lines(detail: str) -> str:
    """Join the last lines into one, so that a check's output cannot imitate a status line."""
    return " | ".join(line.strip() for line in detail[-1200:].splitlines() if line.strip())


def _format_next_actions(run: Snapshot, is_live: bool) -> str:
    if is_live:
        return "Next: crew_run_status with wait_seconds, or crew_cancel."
    commands = [text for text, _ in suggest_commands(run) if text.isprintable()]
    commands = [_TOOLS.get(text, f"`{text}`") for text in commands if estimate_tokens(text) < COMMAND_TOKENS]
    return f"Next: {', '.join(commands)}" if commands else ""


def format_diff(workspace: Path, step: str | None, start: int) -> str:
    """Return a page of file diffs from index `start`. An oversized diff is truncated in the middle."""
    run, changes = read_latest_run(workspace), get_latest_changes(workspace)
    if run and step in run.steps and run.steps[step].status.has_failed and not run.steps[step].changed:
        return _format_rejected_diff(workspace, step)
    if not changes:
        return "No run has left a change here."
    diffs = islice(iter_diffs(workspace, changes, step), start, None)
    page = list(_iterate_page(map(get_masker(workspace).mask_text, diffs), start))
    head = f"Run {changes.run_id} changed {format_count(len(changes.paths), 'file')}."
    if run and run.run_id != changes.run_id:
        head = f"The latest run left no change. {head}"
    return f"{head}\n{''.join(page) or 'None of them is in this selection.'}"


def _iterate_page(diffs: Iterable[str], start: int) -> Iterator[str]:
    token_budget = DIFF_TOKENS
    for index, file_diff in enumerate(diffs, start):
        text = truncate_middle(file_diff, DIFF_TOKENS)
        token_budget -= estimate_tokens(text)
        if token_budget < 0 and index > start:
            yield f"More files follow: start={index}"
            return
        yield text


def _format_rejected_diff(workspace: Path, step: str) -> str:
    log = get_log_path(workspace)
    history = read_timeline(log).steps.get(step)
    for attempt in reversed(history.attempts if history else []):
        if isinstance(event := read_event_at(log, attempt.offset), AttemptEnded) and event.diff:
            heading = f"This attempt was refused, and changed nothing: {to_one_line(attempt.cause)}"
            return truncate_middle(f"{heading}\n{event.diff}", DIFF_TOKENS)
    return "That step failed before any attempt got as far as its files."
