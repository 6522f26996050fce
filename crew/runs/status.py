"""The status of a workspace's latest run. The common case needs neither Redis nor the settings."""

from crew.context import WorkspaceContext
from crew.history.event_log import require_run
from crew.history.lock import is_locked
from crew.history.snapshot import Snapshot


def get_run_status(workspace_context: WorkspaceContext) -> tuple[Snapshot, bool]:
    """Return the latest run's snapshot, and whether the run is active."""
    run = require_run(workspace_context.workspace)
    if run.ending or is_locked(workspace_context.workspace):
        return run, not run.ending
    from crew.cluster.embedded import find_live_run

    live = find_live_run(workspace_context.settings, workspace_context.workspace)
    run = require_run(workspace_context.workspace)  # it may have ended or been replaced meanwhile
    if live and live.id == run.run_id:  # its scheduler has not taken the lock yet
        return run, not run.ending
    run.reset_running_steps()
    return run, False
