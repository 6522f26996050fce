"""Ends a run: its result, an optional skill proposal, the report and the ledger entry."""

import logging
from collections.abc import Collection

from crew.history.snapshot import Snapshot
from crew.polling import wait_until
from crew.reports import ledger
from crew.reports.report import write_report
from crew.state.connection import LEASE_SECONDS
from crew.state.job_store import JobStore
from crew.state.run_store import RunStore
from crew.workflow.outcome import ResultKind, RunResult, Status
from crew.workflow.spec import RunSpec
from crew.workflow.tree_checks import find_failed_tree_checks
from workers.scheduler.event_recorder import EventRecorder

logger = logging.getLogger(__name__)


def compute_run_result(
    snapshot: Snapshot, selected_keys: Collection[str] | None, common_cause: str
) -> RunResult:
    """Return the result of a run with nothing left to do. `selected_keys` is None for all steps."""
    if common_cause:
        cause = f"Stopped, as the first items to finish all failed from one cause: {common_cause}"
        return RunResult(ResultKind.FAILED, cause, f"Fix the step in {snapshot.plan_file}, then: crew retry")
    keys = (key for key in snapshot.steps if selected_keys is None or key in selected_keys)
    statuses = (snapshot.steps[key].status for key in keys)
    has_failed = any(status.has_failed or status is Status.BLOCKED for status in statuses)
    if has_failed or find_failed_tree_checks(snapshot.tree_checks):
        return RunResult(ResultKind.FAILED)
    is_complete = all(outcome.status.is_done_or_skipped for outcome in snapshot.steps.values())
    return RunResult(ResultKind.COMPLETED if is_complete else ResultKind.PARTIAL)


def finalize_run(run: RunStore, spec: RunSpec, recorder: EventRecorder, result: RunResult) -> None:
    snapshot, jobs = recorder.snapshot, JobStore(run)
    # Model calls are being aborted, but a step that is applying its changes must finish and be recorded.
    step_keys = jobs.get_active_keys().intersection(snapshot.steps)
    wait_until(lambda: not any(map(jobs.is_leased, step_keys)), LEASE_SECONDS)
    recorder.read_events()
    has_finished = result.kind in (ResultKind.COMPLETED, ResultKind.PARTIAL, ResultKind.FAILED)
    if has_finished and spec.settings.skills.auto_propose and not snapshot.ending:
        _propose_skill_from_failures(run, spec, recorder)
    recorder.record_result(result)
    write_report(spec.workspace, snapshot)
    try:
        ledger.record_run(spec.settings.run.ledger, spec.workspace, snapshot)
    except (OSError, ValueError, RuntimeError) as error:  # the last two come from an invalid path
        logger.warning("The ledger could not be written: %s", error)


def _propose_skill_from_failures(run: RunStore, spec: RunSpec, recorder: EventRecorder) -> None:
    snapshot = recorder.snapshot
    evidence_keys = [
        key
        for key, outcome in snapshot.steps.items()
        if outcome.ended > snapshot.resumed_at and outcome.attempts > (not outcome.status.has_failed)
    ]
    if not evidence_keys:
        return
    from crew.runs.skill_proposal import propose_skill

    try:
        if name := propose_skill(run.connection, spec, snapshot, evidence_keys, recorder.record_events):
            snapshot.skill_proposal = name
    except Exception as error:  # a proposal must never change the run's result
        logger.info("No skill was proposed: %r", error)
