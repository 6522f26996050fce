"""Edits to a run between its executions: skip, apply and undo."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from crew.cluster import embedded
from crew.context import WorkspaceContext
from crew.errors import CrewError
from crew.history.attempt_store import load_attempts
from crew.history.event_log import read_latest_run, require_run
from crew.history.lock import BusyError, hold_run_lock
from crew.history.snapshot import Snapshot
from crew.reports.report import write_report
from crew.runs.request import select_step_keys
from crew.step.changes import build_changes
from crew.workflow.outcome import ResultKind, RunResult, Status
from crew.workspace import undo as workspace_undo
from crew.workspace.paths import PathError
from crew.workspace.receipt_store import drop_run
from crew.workspace.transaction import ConflictError, apply_changes


@contextmanager
def lock_idle_workspace(workspace_context: WorkspaceContext) -> Iterator[None]:
    """Hold the run lock. Raise BusyError if a run is active."""
    with hold_run_lock(workspace_context.workspace):
        if embedded.find_live_run(workspace_context.settings, workspace_context.workspace):
            raise BusyError(workspace_context.workspace)
        yield


@contextmanager
def edit_latest_run(workspace_context: WorkspaceContext) -> Iterator[Snapshot]:
    """Yield the latest run under the run lock, then save it and its report."""
    require_run(workspace_context.workspace)
    with lock_idle_workspace(workspace_context):
        run = require_run(workspace_context.workspace)
        run.reset_running_steps()
        yield run
        save_with_report(workspace_context.workspace, run)


def save_with_report(workspace: Path, run: Snapshot) -> None:
    run.save_state(workspace)
    write_report(workspace, run)


def skip_steps(workspace_context: WorkspaceContext, names: tuple[str, ...], *, failed: bool) -> list[str]:
    with edit_latest_run(workspace_context) as run:
        keys = select_step_keys(names, run.steps)
        keys += [key for key, outcome in run.steps.items() if failed and outcome.status.has_failed]
        keys = [key for key in dict.fromkeys(keys) if not run.steps[key].status.is_done_or_skipped]
        if not keys:
            raise CrewError("There is nothing to skip: the steps are done or skipped.", "See `crew status`.")
        run.reset_blocked_steps()
        for key in keys:
            run.steps[key] = replace(run.steps[key], status=Status.SKIPPED)
    return keys


def apply_last_attempt(workspace_context: WorkspaceContext, name: str) -> tuple[str, list[str]]:
    """Apply the last attempt of a failed step, unverified. Return its key and the changed paths."""
    with edit_latest_run(workspace_context) as run:
        selected = select_step_keys((name,), run.steps)
        keys = [key for key in selected if run.steps[key].status is not Status.DONE]
        if not keys:
            raise CrewError(f"Step {name} is done.", "Only a step that failed has an attempt to apply.")
        if len(keys) > 1:
            raise CrewError(f"Step {name} has {len(keys)} unfinished items.", f"Name one, such as {keys[0]}.")
        key, workspace = keys[0], workspace_context.workspace
        stored = load_attempts(workspace, run.run_id, key)
        attempts = [attempt for attempt in stored.attempts if attempt.files is not None] if stored else []
        if not (stored and attempts):
            raise CrewError(f"No attempt of step {name} produced files.", "`crew log` shows its replies.")
        try:
            files, verbatim_files = attempts[-1].files or {}, attempts[-1].verbatim_files
            changes = build_changes(stored.step, stored.inputs, files, workspace, verbatim_files)
            apply_changes(workspace, run.run_id, key, changes)
        except (ConflictError, PathError) as error:
            raise CrewError(f"The attempt is stale: {error}", f"Run: crew retry --step {name}") from None
        paths = [change.path for change in changes]
        run.steps[key] = replace(run.steps[key], changed=tuple(paths))
    return key, paths


def undo_latest_run(workspace_context: WorkspaceContext) -> workspace_undo.RunChanges:
    if not workspace_undo.get_latest_changes(workspace_context.workspace):
        raise CrewError("There is nothing to undo.", "No run has left a change in this workspace.")
    with lock_idle_workspace(workspace_context):
        undone = workspace_undo.undo_latest_run(workspace_context.workspace)
        drop_run(workspace_context.workspace, undone.run_id)
        run = read_latest_run(workspace_context.workspace)
        if run and run.run_id >= undone.run_id:  # a later run only reused the undone run's receipts
            run.undone = True
            if run.ending and run.ending.kind is ResultKind.COMPLETED:
                run.ending = RunResult(ResultKind.PARTIAL)  # its steps are pending again
            run.steps = run.build_pending_steps()
            run.tree_checks = {}
            save_with_report(workspace_context.workspace, run)
    return undone
