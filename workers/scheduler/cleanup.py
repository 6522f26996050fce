"""Separate from the finalizer, so that the supervisor need not import the reports."""

from crew.environment import delete_environment
from crew.state.run_store import RunStore
from crew.workflow.outcome import RunResult


def clean_up_execution(run: RunStore, result: RunResult) -> None:
    """Delete the execution's stored environment, and release its workspace."""
    delete_environment(run.id)
    run.close_execution(result)
