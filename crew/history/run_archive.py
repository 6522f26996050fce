"""A workspace's stored runs: the latest in `.crew/`, and earlier ones in `.crew/runs/`."""

from dataclasses import dataclass
from pathlib import Path

from crew.errors import CrewError
from crew.history.event_log import LOG_FILE, read_latest_run, require_run
from crew.history.snapshot import STATE_FILE, Snapshot, read_snapshot
from crew.workspace.state_directory import get_state_path


@dataclass(frozen=True, slots=True)
class StoredRun:
    workspace: Path
    run_id: str

    @property
    def is_latest(self) -> bool:
        return not get_state_path(self.workspace, "runs", self.run_id, LOG_FILE).exists()

    @property
    def log_path(self) -> Path:
        """The log's current path, which changes when the next run starts."""
        return self._get_path(LOG_FILE)

    @property
    def state_file(self) -> Path:
        return self._get_path(STATE_FILE)

    def read_state(self) -> Snapshot | None:
        snapshot = read_latest_run(self.workspace) if self.is_latest else read_snapshot(self.state_file)
        return snapshot if snapshot and snapshot.run_id == self.run_id else None

    def _get_path(self, name: str) -> Path:
        return get_state_path(self.workspace, *(() if self.is_latest else ("runs", self.run_id)), name)


def list_stored_runs(workspace: Path) -> list[StoredRun]:
    """List the stored runs, newest first."""
    earlier = {file.parent.name for file in get_state_path(workspace, "runs").glob(f"*/{LOG_FILE}")}
    latest = {run.run_id} if (run := read_latest_run(workspace)) else set()
    return [StoredRun(workspace, run_id) for run_id in sorted(earlier | latest, reverse=True)]


def find_stored_run(workspace: Path, name: str = "") -> StoredRun:
    """Find the run whose id starts or ends with `name`, or the latest run if `name` is empty."""
    if not name:
        return StoredRun(workspace, require_run(workspace).run_id)
    stored_runs = list_stored_runs(workspace)
    matches = [run for run in stored_runs if run.run_id.startswith(name) or run.run_id.endswith(name)]
    if len(matches) == 1:
        return matches[0]
    ids = ", ".join(run.run_id for run in (matches or stored_runs)[:5])
    raise CrewError(
        f"{len(matches)} runs match {name}." if matches else f"There is no run {name} in {workspace}.",
        f"Pass one of {ids}." if ids else "Use `crew run`, or check --workspace.",
    )
