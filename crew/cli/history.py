"""The `log`, `console` and `replay` commands."""

import json
import math
import os
import sys
import time
from typing import Annotated

import typer
from typer import BadParameter, Option

from crew.cli.options import CWD, Steps, Workspace
from crew.cli.output import print_line
from crew.errors import CrewError, ExitCode

RunId = Annotated[str, Option(metavar="ID", help="An earlier run, by a prefix or suffix of its id.")]
_SECTION_COLOURS = {True: "green", False: "red", None: "cyan"}


def show_log(
    workspace_context: Workspace = CWD,
    step: Steps = None,
    kind: Annotated[
        list[str] | None,
        Option("--kind", metavar="KIND", help="Only this kind, such as model_called. Repeatable."),
    ] = None,
    engine: Annotated[list[str] | None, Option(metavar="NAME", help="Only this engine. Repeatable.")] = None,
    run: RunId = "",
    follow: Annotated[bool, Option("--follow", "-f", help="Print new events until the run ends.")] = False,
    full: Annotated[bool, Option("--full", help="Include prompts, replies, diffs and checks.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print each complete event as a line of JSON.")] = False,
) -> None:
    """List a run's events."""
    from textwrap import indent

    from crew.reports.transcript import describe_event, iter_sections
    from crew.runs.log_query import query_events

    event = None
    for event in query_events(workspace_context, run, step or [], kind or [], engine or [], follow=follow):
        if as_json:
            typer.echo(json.dumps(event.model_dump(mode="json")))
            continue
        timestamp = time.strftime("%H:%M:%S", time.localtime(event.at))
        print_line(f"{timestamp} {event.kind:13} {describe_event(event)}")
        for section in iter_sections(event) if full else ():
            print_line(indent(section.heading, "  "), colour=_SECTION_COLOURS[section.passed])
            if section.text:
                print_line(indent(section.text.rstrip("\n"), "    "))
    if not event:
        print_line("No event matches.", error=True)


def open_console(workspace_context: Workspace = CWD, run: RunId = "") -> None:
    """Monitor and control a run in a full-screen console."""
    _require_terminal("console", "`crew status --watch` and `crew log --follow` work in a pipe.")
    from crew.console.live import LiveConsole

    LiveConsole(workspace_context, run).run_app()


def replay_run(
    workspace_context: Workspace = CWD,
    run: RunId = "",
    speed: Annotated[float, Option(metavar="X", help="The playback speed multiplier.")] = 1,
) -> None:
    """Replay a past run in the console. Needs no model or Redis."""
    if not 0 < speed < math.inf:
        raise BadParameter("--speed must be a number above 0.")
    _require_terminal("replay", "`crew log` prints the same events.")
    from crew.console.replay import ReplayConsole

    ReplayConsole(workspace_context.workspace, run, speed).run_app()


def _require_terminal(command: str, remediation: str) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise CrewError(f"`crew {command}` needs a terminal.", remediation, ExitCode.USAGE)
