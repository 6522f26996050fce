"""Caches a test command's baseline, so that it runs at most once for each state of the workspace.

Applying an attempt changes that state. But the attempt's own test run has already shown what the change
does to the results, so the cached report is updated from it, and steps that share a command share one run.
"""

import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from crew.abort import AbortSignal
from crew.evidence.results import TestId, TestReport, TestStatus
from crew.workspace.files import compute_sha256, hash_file
from crew.workspace.listing import list_files
from crew.workspace.models import Change

MAX_CACHED_COMMANDS = 64
_ABORT_POLL_SECONDS = 0.1
_registry_lock = threading.Lock()

TreeState = dict[str, int]  # each file's ctime in nanoseconds
StatusUpdates = dict[TestId, TestStatus | None]  # None removes a test


@dataclass(frozen=True, slots=True)
class Baseline:
    report: TestReport
    is_measured: bool  # in the present state; otherwise updated from applied attempts
    modified_ns: int  # the latest change to a file that a measured report reflects


class BaselineCache:
    """The baseline of one command. Call its methods inside `hold_lock`."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._lock = threading.Lock()
        self._state: TreeState | None = None
        self._report = TestReport()
        self._pending: dict[tuple[str, str | None], StatusUpdates] = {}  # by path and content hash
        self._applied: dict[tuple[str, int], StatusUpdates] = {}  # by path and ctime

    @contextmanager
    def hold_lock(self, abort: AbortSignal) -> Iterator[None]:
        while not self._lock.acquire(timeout=_ABORT_POLL_SECONDS):
            abort.raise_if_triggered()
        try:
            yield
        finally:
            self._lock.release()

    def get_baseline(self, run_command: Callable[[], TestReport | None], as_of_ns: int | None) -> Baseline:
        """With `as_of_ns`, accept a report updated to that time. With None, require a measured one."""
        state = _read_tree_state(self._workspace)
        if state != self._state:
            if as_of_ns is not None and (report := self._update_report(state, as_of_ns)):
                return Baseline(report, is_measured=False, modified_ns=0)
            self._state, self._report, self._applied = state, run_command() or TestReport(), {}
            state = _read_tree_state(self._workspace)  # the run may have seen later changes
        return Baseline(self._report, is_measured=True, modified_ns=max(state.values(), default=0))

    def get_measured_report(self) -> TestReport | None:
        """Return the cached report if the workspace is still in the state that it was measured in."""
        is_current = self._state is not None and self._state == _read_tree_state(self._workspace)
        return self._report if is_current else None

    def offer_report(self, report: TestReport, started_ns: int) -> None:
        """Cache the `report` of a run with no attempt, unless a file changed after `started_ns`."""
        state = _read_tree_state(self._workspace)
        if max(state.values(), default=0) < started_ns:
            self._state, self._report, self._applied = state, report, {}

    def record_attempt(self, changes: Sequence[Change], baseline: TestReport, report: TestReport) -> None:
        """Remember how `changes` turn `baseline` into `report`, for when they are applied."""
        updates: StatusUpdates = dict.fromkeys(baseline.statuses.keys() - report.statuses.keys())
        updates.update(report.statuses.items() - baseline.statuses.items())
        for change in changes:
            sha = None if change.content is None else compute_sha256(change.content)
            self._pending[change.path, sha] = updates

    def _update_report(self, state: TreeState, as_of_ns: int) -> TestReport | None:
        """Return None if a file changed other than by a recorded attempt."""
        if self._state is None:
            return None
        for path in {path for path, _ in state.items() ^ self._state.items()}:
            changed_ns = state.get(path, 0)
            if changed_ns < as_of_ns and (path, changed_ns) not in self._applied:
                updates = self._pending.get((path, hash_file(self._workspace / path)))
                if updates is None:
                    return None
                self._applied[path, changed_ns] = updates
        merged: StatusUpdates = dict(self._report.statuses)
        for (_, changed_ns), updates in sorted(self._applied.items(), key=lambda item: item[0][1]):
            if changed_ns < as_of_ns:
                merged.update(updates)
        return TestReport({test: status for test, status in merged.items() if status})


def get_baseline_cache(workspace: Path, key: Hashable) -> BaselineCache:
    """`key` identifies the command and its environment."""
    with _registry_lock:  # lru_cache alone may create two for concurrent callers
        return _create_cache(workspace, key)


@lru_cache(maxsize=MAX_CACHED_COMMANDS)
def _create_cache(workspace: Path, key: Hashable) -> BaselineCache:
    return BaselineCache(workspace)


def _read_tree_state(workspace: Path) -> TreeState:
    state = {}
    for path in list_files(workspace):
        with suppress(OSError):
            state[sys.intern(path)] = os.stat(f"{workspace}/{path}").st_ctime_ns
    return state
