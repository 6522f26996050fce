"""Prints a run's status."""

import typer

from crew.cli.output import print_line
from crew.history.snapshot import Snapshot
from crew.reports.event_summary import summarize_run


def print_status(run: Snapshot, *, is_live: bool, as_json: bool) -> None:
    if as_json:
        typer.echo(run.model_dump_json(indent=2))
    else:
        print_line("\n".join(summarize_run(run, is_live=is_live)))
