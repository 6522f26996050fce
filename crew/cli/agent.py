"""The `agent` command."""

from typing import Annotated

import typer
from typer import Argument, Option

from crew.cli import options
from crew.cli.output import print_line
from crew.cli.running import print_dry_run
from crew.runs.request import RunRequest

_Tools = Annotated[str, Option(metavar="A,B", help="fs, shell, web, browser or an MCP server.")]


def run_agent(
    text: Annotated[str, Argument(metavar="GOAL", help="The task or question.")],
    check: options.AgentChecks = None,
    target: options.AgentTargets = None,
    tools: _Tools = "fs,shell",
    workspace_context: options.Workspace = options.CWD,
    dry_run: options.DryRun = False,
    no_audit: options.NoAudit = False,
    engines: options.Engines = "",
    as_json: options.AsJson = False,
) -> None:
    """Run one step with tools to reach a goal."""
    from crew.cli.progress import show_run
    from crew.runs.agent import Goal, build_goal_request, get_answer, submit_goal

    request = RunRequest(audit=not no_audit, engines=options.split_names(engines))
    goal = Goal(text, tuple(check or ()), options.split_names(tools), tuple(target or ()))
    if dry_run:
        return print_dry_run(workspace_context, build_goal_request(workspace_context, goal, request), as_json)
    follower = submit_goal(workspace_context, goal, request)
    exit_code = show_run(follower, as_json=as_json)
    if not as_json and (answer := get_answer(follower)):
        print_line(f"\n{answer}")
    raise typer.Exit(exit_code)
