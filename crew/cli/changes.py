"""The `diff`, `apply`, `undo` and `skip` commands."""

import shlex
from typing import Annotated

from typer import BadParameter, Option

from crew.cli.options import CWD, AsJson, OneStep, Steps, Workspace
from crew.cli.output import print_diff, print_json, print_line, print_result
from crew.text import format_count


def show_diff(
    workspace_context: Workspace = CWD,
    step: Annotated[str | None, Option(metavar="N", help="Only this step's changes.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the latest run's changes."""
    from crew.workspace.undo import get_latest_changes, iter_diffs

    changes = get_latest_changes(workspace_context.workspace)
    diffs = list(iter_diffs(workspace_context.workspace, changes, step)) if changes else []
    if as_json:
        print_json({"run_id": changes and changes.run_id, "diffs": diffs})
    elif diffs:
        print_diff("".join(diffs))
    else:
        print_line(f"Step {step} changed no file." if changes else "No run has changed a file.", error=True)


def apply_attempt(step: OneStep, workspace_context: Workspace = CWD, as_json: AsJson = False) -> None:
    """Apply a failed step's last attempt, to fix it manually."""
    from crew.runs.edit import apply_last_attempt

    key, paths = apply_last_attempt(workspace_context, step)
    text = f"Wrote {', '.join(paths) or 'nothing new'}. This attempt did not pass its gates.\n"
    text += f"After you fix it: crew audit --step {shlex.quote(key)}"
    print_result(as_json, {"step": key, "changed": paths}, text)


def undo_run(workspace_context: Workspace = CWD, as_json: AsJson = False) -> None:
    """Restore the files that the latest run changed. Repeat to undo earlier runs."""
    from crew.runs.edit import undo_latest_run

    undone = undo_latest_run(workspace_context)
    text = f"Undid run {undone.run_id}: {format_count(len(undone.paths), 'file')} restored."
    print_result(as_json, {"run_id": undone.run_id, "restored": undone.paths}, text)


def skip_steps(
    workspace_context: Workspace = CWD,
    step: Steps = None,
    failed: Annotated[bool, Option("--failed", help="Skip every failed step.")] = False,
    as_json: AsJson = False,
) -> None:
    """Skip steps, so that their dependents can run."""
    if not (step or failed):
        raise BadParameter("Pass --step N or --failed.")
    from crew.runs.edit import skip_steps

    keys = skip_steps(workspace_context, tuple(step or ()), failed=failed)
    text = f"Skipped {format_count(len(keys), 'step')}. Continue with: crew run --resume"
    print_result(as_json, {"skipped": keys}, text)
