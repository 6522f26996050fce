"""The `demo` command."""

import itertools
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Context, Option

from crew.cli.options import open_workspace
from crew.cli.output import print_diff, print_line
from crew.runs.request import RunRequest


def run_demo(
    context: Context,
    workspace: Annotated[
        Path | None, Option(metavar="DIR", help="A new or empty directory. Default: ./crew-demo.")
    ] = None,
) -> None:
    """Run a small example. Downloads a model if none is available."""
    from crew.cli.progress import show_run
    from crew.demo import copy_example
    from crew.runs.demo import ensure_intern
    from crew.runs.submit import submit_request
    from crew.settings.schema import Role
    from crew.workspace.undo import get_latest_changes, iter_diffs

    names = (Path("crew-demo" if n == 1 else f"crew-demo-{n}") for n in itertools.count(1))
    directory = workspace or next(name for name in names if not name.exists())
    copy_example(directory)
    print_line(f"The example and its plan are in {directory.resolve()}.")
    roles = ensure_intern(open_workspace(context, directory), print_line)
    workspace_context = open_workspace(context, directory)  # the config may have changed
    print_line()
    request = RunRequest(audit=Role.MANAGER in roles, keep_going=True)
    exit_code = show_run(submit_request(workspace_context, request))
    if changes := get_latest_changes(workspace_context.workspace):
        print_line("\nWhat it changed:\n")
        print_diff("".join(iter_diffs(workspace_context.workspace, changes)))
    program = "crew" if shutil.which("crew") else sys.argv[0]
    print_line("\nNext, change a file there and see that only its steps run again:")
    print_line(f"  {shlex.join([program, 'run', '--workspace', str(directory)])}")
    raise typer.Exit(exit_code)
