"""The file lock that allows one run per workspace, even across different Redis servers."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from crew.errors import CrewError
from crew.polling import wait_until
from crew.workspace.state_directory import ensure_state_directory, get_state_path


class BusyError(CrewError):
    def __init__(self, workspace: Path) -> None:
        remediation = "Follow it with `crew status --watch`, or stop it with `crew cancel`."
        super().__init__(f"A run is active in {workspace}.", remediation)


@contextmanager
def hold_run_lock(workspace: Path, timeout_seconds: float = 0.1) -> Iterator[None]:
    """Hold the lock that guards the state file. Raise BusyError if it is not acquired in time."""
    ensure_state_directory(workspace)
    with get_state_path(workspace, "run.lock").open("a") as file:
        if not wait_until(lambda: _try_lock(file, fcntl.LOCK_EX), timeout_seconds, interval_seconds=0.002):
            raise BusyError(workspace)
        yield


def is_locked(workspace: Path) -> bool:
    if not (path := get_state_path(workspace, "run.lock")).exists():
        return False
    with path.open() as file:
        return not _try_lock(file, fcntl.LOCK_SH)


def _try_lock(file: TextIO, operation: int) -> bool:
    try:
        fcntl.flock(file, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
