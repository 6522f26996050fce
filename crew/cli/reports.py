"""The `report` and `stats` commands."""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from crew.cli.options import CWD, AsJson, Workspace
from crew.cli.output import print_json, print_line, print_result


def show_report(
    workspace_context: Workspace = CWD,
    html: Annotated[bool, Option("--html", help="Write an HTML page with every attempt instead.")] = False,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The HTML file. Default: .crew/run_report.html.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print the latest run's report."""
    if out and not html:
        raise BadParameter("--out requires --html.")
    from crew.reports.findings import format_headline, list_findings, suggest_commands
    from crew.reports.report import render_markdown
    from crew.runs.status import get_run_status

    run, is_live = get_run_status(workspace_context)
    if html:
        from crew.reports.html import write_html_report

        file = write_html_report(workspace_context.workspace, run, out, is_live=is_live)
        print_result(as_json, {"file": file}, f"Wrote {file}")
    elif as_json:
        commands = {} if is_live else dict(suggest_commands(run))
        headline = format_headline(run, is_live=is_live)
        print_json({"headline": headline, "findings": list_findings(run), "next": commands})
    else:
        print_line(render_markdown(run, is_live=is_live).rstrip("\n"))


def show_stats(
    workspace_context: Workspace = CWD,
    last: Annotated[int | None, Option(metavar="N", min=1, help="Only the latest N runs.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show run statistics across all workspaces."""
    from crew.reports.stats import format_stats, read_stats

    ledger = workspace_context.settings.run.ledger
    stats = read_stats(ledger, last)
    print_result(as_json, stats.to_json(), "\n".join(format_stats(stats, ledger)))
