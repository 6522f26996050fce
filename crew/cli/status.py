"""The `status` and `cancel` commands."""

from typing import Annotated

import typer
from typer import Option

from crew.cli.options import CWD, AsJson, Workspace
from crew.cli.output import print_result


def show_status(
    workspace_context: Workspace = CWD,
    watch: Annotated[bool, Option("--watch", help="Follow an active run until it ends.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the latest run's status and findings."""
    from crew.cli.status_output import print_status
    from crew.runs.status import get_run_status

    run, is_live = get_run_status(workspace_context)
    if not (watch and is_live):
        return print_status(run, is_live=is_live, as_json=as_json)
    from crew.cli.progress import show_run
    from crew.runs.follow import follow_run

    raise typer.Exit(show_run(follow_run(workspace_context, run), as_json=as_json, owns_run=False))


def cancel_run(workspace_context: Workspace = CWD, as_json: AsJson = False) -> None:
    """Cancel the active run. Finished work is kept, and the run can be resumed."""
    from crew.cluster.embedded import cancel_live_run

    run_id = cancel_live_run(workspace_context)
    print_result(as_json, {"cancelled": run_id}, "Cancelled. Finished work is kept: crew run --resume")
