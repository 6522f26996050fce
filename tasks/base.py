"""What every stage's task does: claim the lease, execute the stage, commit, and only then send the next."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import lru_cache
from typing import Any, TypeVar

from celery import Task

from crew.abort import AbortedError
from crew.engines.slots import Slot
from crew.state.connection import connect_from_environment, retry_on_transient_error
from crew.state.job_store import JobStore
from crew.state.run_store import RunStore
from crew.step.failures import redact_cause
from crew.workflow.job import Stage
from crew.workflow.spec import RunSpec
from crew.workflow.stage_outcomes import Deferred
from tasks.app import app
from tasks.chain import route_links, send_chain
from tasks.context import StageContext, StageHandler
from tasks.isolation import MAX_LOST_LEASES, execute_stage_in_subprocess
from tasks.lease_renewal import keep_lease_renewed
from tasks.stage_runner import Commit, commit_outcome, execute_stage

HandlerT = TypeVar("HandlerT", bound=StageHandler)
SlotAcquirer = Callable[[StageContext[Any]], AbstractContextManager[Slot | None]]


class StageFailed(Exception):  # noqa: N818 - Flower shows this name as the task's state
    """Raised after the commit, only so that Flower shows the failure and its cause."""

    def __repr__(self) -> str:
        return str(self)


def register_stage(
    stage: Stage, acquire_slot: SlotAcquirer = lambda context: nullcontext()
) -> Callable[[HandlerT], HandlerT]:
    """Register a handler as the Celery task of `stage`. It runs inside `acquire_slot`."""

    def register_handler(handler: HandlerT) -> HandlerT:
        def run_task(task: Task, run_id: str, key: str) -> None:
            links, task.request.chain = task.request.chain or [], None
            run = RunStore(connect_from_environment(), run_id)
            queue = task.request.delivery_info["routing_key"]
            if not (committed := run_stage(run, key, stage, queue, handler, acquire_slot)):
                return
            transition, route = committed
            # Celery does not continue the chain of a failed task, so a failure begins a new one.
            failure = transition.failure if app.is_monitored() else None
            if transition.stage and route:
                task.request.chain = [] if failure else route_links(links, transition.stage, route.queue)
                if not task.request.chain:
                    send_chain(run, transition.job, transition.stage, route.queue)
            if failure:
                raise StageFailed(redact_cause(failure))

        app.task(name=stage.value, bind=True, shared=False, typing=False, throws=(StageFailed,))(run_task)
        return handler

    return register_handler


def run_stage(
    run: RunStore, key: str, stage: Stage, queue: str, handler: StageHandler, acquire_slot: SlotAcquirer
) -> Commit | None:
    """Run one stage of one job, independently of its message. Return None if nothing was committed."""
    lease = JobStore(run).claim_lease(key, stage, queue)
    if not (lease and (spec := _load_spec(run.id, lease.execution_id))):
        return None
    # The slot is held until the commit, so that a crash repeats no more calls than there are slots.
    with keep_lease_renewed(lease.renew) as abort, ExitStack() as stack:
        context = StageContext(run, spec, lease.execution_id, stage, lease.job, lease.engine, abort, lease)
        try:
            context.slot = stack.enter_context(acquire_slot(context))
        except AbortedError:
            return commit_outcome(context, lease, Deferred())
        execute = execute_stage if lease.lost_lease_count < MAX_LOST_LEASES else execute_stage_in_subprocess
        return commit_outcome(context, lease, execute(handler, context))


@lru_cache(maxsize=8)
def _load_spec(run_id: str, execution_id: str) -> RunSpec | None:
    return retry_on_transient_error(RunStore(connect_from_environment(), run_id).load_spec)
