"""Runs a stage in a subprocess, once it is suspected of killing its worker."""

import multiprocessing
import os
import threading
from multiprocessing.connection import Connection
from typing import Any

from crew.abort import AbortedError, AbortSignal
from crew.cpu_affinity import use_all_cores
from crew.state.connection import connect_from_environment
from crew.state.run_store import RunStore
from crew.step.models import Failure, Gate
from crew.workflow.events import Event
from crew.workflow.spec import RunSpec
from crew.workflow.stage_outcomes import Deferred, StepFailed, WorkerOutcome
from tasks.context import StageContext, StageHandler
from tasks.stage_runner import execute_stage

MAX_LOST_LEASES = 3


def execute_stage_in_subprocess(handler: StageHandler, context: StageContext[Any]) -> WorkerOutcome:
    spawn = multiprocessing.get_context("spawn")
    reader, writer = spawn.Pipe(duplex=False)
    args = (writer, handler, context.spec, (context.execution_id, context.stage, context.job, context.engine))
    child = spawn.Process(target=_run_child, args=args, daemon=True)
    with use_all_cores():
        child.start()
    writer.close()
    try:
        with reader, context.abort.interrupt_with(child.kill):
            reply: tuple[WorkerOutcome, list[Event]] = reader.recv()
        outcome, context.events = reply
        return outcome
    except AbortedError:
        return Deferred()
    except EOFError:
        cause = f"its worker died three times during {context.stage}, and so did its own subprocess"
        return StepFailed(Failure(Gate.HARNESS, cause))
    finally:
        child.kill()
        child.join()
        child.close()


def _run_child(
    writer: Connection, handler: StageHandler, spec: RunSpec, fields: tuple[Any, Any, Any, Any]
) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    context = StageContext(RunStore(connect_from_environment(), spec.id), spec, *fields, AbortSignal())
    writer.send((execute_stage(handler, context), context.events))


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)
