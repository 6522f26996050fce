"""The Markdown report, `.crew/run_report.md`: findings, suggested commands, steps and engine usage."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from crew.atomic import write_atomically
from crew.history.snapshot import Snapshot
from crew.reports.findings import format_headline, format_identity, list_findings, suggest_commands
from crew.step.reply.fences import format_fenced
from crew.text import escape_controls, format_list, to_one_line
from crew.workspace.state_directory import ensure_state_directory

REPORT_FILE = "run_report.md"
MAX_FINDINGS, MAX_NAMES, MAX_ROWS, MAX_DETAIL_LINES = 50, 50, 200, 60
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~]|(?<![^\W_])_|_(?![^\W_])|(?<=:)(?=//)|(?<=www)(?=\.)")


def write_report(workspace: Path, run: Snapshot) -> None:
    write_atomically(ensure_state_directory(workspace) / REPORT_FILE, render_markdown(run).encode())


def render_markdown(run: Snapshot, *, is_live: bool = False) -> str:
    blocks = [f"# {_escape_inline(run.task)}", format_headline(run, is_live=is_live), *_render_findings(run)]
    if not is_live and (commands := suggest_commands(run)):
        script = "\n".join(f"{command}  # {description}" for command, description in commands)
        blocks += ["## Next", _render_code_block(script)]
    blocks += ["## Steps", *_render_steps(run)]
    if run.usage:
        blocks += ["## Engines", _render_engines(run)]
    return "\n\n".join([*blocks, f"{_escape_inline(format_identity(run))}.\n"])


def _render_findings(run: Snapshot) -> Iterator[str]:
    all_findings = list_findings(run)
    yield "## Needs a look" if all_findings else "Nothing needs a look."
    for finding in all_findings[:MAX_FINDINGS]:
        yield f"### {_escape_inline(finding.heading)}"
        if finding.names:
            yield f"Concerns {_escape_inline(format_list(finding.names, MAX_NAMES))}."
        if finding.detail:
            yield _render_code_block(finding.detail)
    if len(all_findings) > MAX_FINDINGS:
        yield f"There are {len(all_findings) - MAX_FINDINGS:,} more; `crew status --json` has every step."


def _render_steps(run: Snapshot) -> Iterator[str]:
    rows = []
    for key, step in sorted(run.steps.items(), key=lambda item: item[1].status.sort_key)[:MAX_ROWS]:
        changed = "receipt held" if step.reused else format_list(step.changed, 5)
        rows.append((key, step.title, step.status, step.attempts, step.engine, step.review or "", changed))
    yield _render_table(("Step", "Title", "Status", "Attempts", "Engine", "Review", "Changed"), rows)
    if len(run.steps) > MAX_ROWS:
        yield f"…and {len(run.steps) - MAX_ROWS:,} more, in `run_state.json`."


def list_engine_rows(run: Snapshot) -> list[list[str]]:
    """Return each engine's name, model, tier, call count, error count, prompt tokens and reply tokens."""
    return [
        [escape_controls(name), escape_controls(usage.model), "paid" if usage.paid else "local"]
        + [f"{count:,}" for count in (usage.calls, usage.faults, usage.prompt_tokens, usage.reply_tokens)]
        for name, usage in run.usage.items()
    ]


def _render_engines(run: Snapshot) -> str:
    header = ["Engine", "Model", "Tier", "Calls", "Failed", "Tokens read", "Tokens written"]
    rows = list_engine_rows(run)
    if any(usage.cost for usage in run.usage.values()):
        header.append("Cost")
        for row, usage in zip(rows, run.usage.values(), strict=True):
            row.append(f"{usage.cost:,.4f}" if usage.cost else "")
    return _render_table(header, rows)


def _render_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(_escape_inline(str(cell)) for cell in row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _escape_inline(text: str) -> str:
    """Return `text` as one line that cannot form a link, image, tag or table cell."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", to_one_line(text, 4000))


def _render_code_block(text: str) -> str:
    lines = escape_controls(text).splitlines()
    tail = ["…", *lines[-MAX_DETAIL_LINES:]] if len(lines) > MAX_DETAIL_LINES else lines
    return format_fenced("\n".join(tail))
