"""`python -m workers.reconciler NODE`: runs a scheduler thread for each live run of this machine."""

import logging
import sys
import threading
import time
from contextlib import ExitStack, suppress

from pydantic import ValidationError

from crew.build import get_build_id
from crew.cluster.engine_router import EngineRouter
from crew.environment import remove_stale_environments
from crew.errors import CrewError
from crew.history.lock import hold_run_lock
from crew.state.connection import RedisError, connect_from_environment, is_transient_error
from crew.state.run_store import RunStore, get_live_runs, wait_for_new_run
from crew.workflow.outcome import ResultKind, RunResult
from crew.workflow.queues import get_reconciler_name
from crew.workflow.spec import RunSpec
from crew.workspace.transaction import recover_workspace
from workers.heartbeat import register_worker
from workers.scheduler.cleanup import clean_up_execution
from workers.scheduler.event_recorder import EventRecorder
from workers.scheduler.finalizer import finalize_run
from workers.scheduler.run_scheduler import RunScheduler

logger = logging.getLogger(__name__)


def main(node: str) -> None:
    register_worker(get_reconciler_name(node))
    connection = connect_from_environment()
    threads: dict[str, threading.Thread] = {}
    while True:
        threads = {run_id: thread for run_id, thread in threads.items() if thread.is_alive()}
        try:
            for run_id in set(get_live_runs(connection, node).values()) - threads.keys():
                threads[run_id] = threading.Thread(target=_drive_run, args=(run_id,), daemon=True)
                threads[run_id].start()
            with suppress(OSError):
                remove_stale_environments(node, lambda: get_live_runs(connection, node).values())
            wait_for_new_run(connection, node, 0.5)
        except RedisError:
            time.sleep(0.1)


def _drive_run(run_id: str) -> None:
    """Run each execution of `run_id`. If Redis is unavailable this thread ends, and `main` starts another."""
    run = RunStore(connect_from_environment(), run_id)
    try:
        while spec := run.load_spec():  # a resume may open the next execution before this thread ends
            clean_up_execution(run, _execute_run(run, spec))
    except RedisError as error:
        if not is_transient_error(error):
            logger.exception("Redis rejected a command")
    except ValidationError:
        with suppress(RedisError):
            clean_up_execution(run, _build_version_mismatch(run))


def _execute_run(run: RunStore, spec: RunSpec) -> RunResult:
    recorder = None
    with ExitStack() as stack:
        try:
            stack.enter_context(hold_run_lock(spec.workspace, timeout_seconds=30))
            recorder = EventRecorder(run, spec)
            if recorder.snapshot.ending:  # killed while finalizing, perhaps after the ledger entry
                recorder.snapshot.is_continued = True
            result = recorder.snapshot.ending or _schedule_run(run, spec, recorder)
        except Exception as error:
            result = _convert_error(error)
        run.request_stop(result)
        try:
            if recorder:
                finalize_run(run, spec, recorder, result)
        except Exception as error:
            return _convert_error(error)
        return result


def _schedule_run(run: RunStore, spec: RunSpec, recorder: EventRecorder) -> RunResult:
    if run.get_build_id() != get_build_id():
        return _build_version_mismatch(run)
    recover_workspace(spec.workspace)
    router = EngineRouter(run.connection, spec, recorder.record_events)
    return RunScheduler(run, spec, recorder, router).run_to_end()


def _build_version_mismatch(run: RunStore) -> RunResult:
    run_build, worker_build = run.get_build_id(), get_build_id()
    cause = f"The run was started by version {run_build}, and this machine's workers are {worker_build}."
    return RunResult(ResultKind.PARKED, cause, "Use one version everywhere, then: crew run --resume")


def _convert_error(error: Exception) -> RunResult:
    """Return the result of a run that `error` ends. Re-raise a transient Redis error."""
    if isinstance(error, RedisError) and is_transient_error(error):
        raise error
    if isinstance(error, CrewError | OSError):
        return RunResult.from_error(error)
    logger.exception("The reconciler failed")
    remediation = "The traceback is in the reconciler's log. Nothing is lost: crew run --resume"
    return RunResult(ResultKind.BROKEN, f"LocalCrew itself failed: {error!r}", remediation)


if __name__ == "__main__":
    main(sys.argv[1])
