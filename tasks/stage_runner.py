"""Executes one stage under its lease and commits the transition. It sends no message."""

import errno
import logging
import time
from typing import Any

from crew.abort import AbortedError
from crew.engines.call import EngineError
from crew.errors import CrewError
from crew.state.connection import RedisError, is_transient_error, retry_on_transient_error
from crew.state.job_store import Lease
from crew.step.models import Failure, Gate, StepError
from crew.workflow.job import AnyJob, Route, Stage
from crew.workflow.job_events import build_attempt_event
from crew.workflow.outcome import STORAGE_ERRNOS, RunResult
from crew.workflow.stage_outcomes import (
    Completed,
    Conflicted,
    Deferred,
    EngineFailed,
    StepFailed,
    WorkerOutcome,
)
from crew.workflow.transitions import Transition, compute_transition
from crew.workspace.branch import require_branch
from crew.workspace.paths import PathError
from crew.workspace.secrets.discovery import get_masker
from crew.workspace.transaction import ConflictError
from tasks.context import StageContext, StageDeferredError, StageHandler
from tasks.routes import find_direct_route

logger = logging.getLogger(__name__)
Commit = tuple[Transition, Route | None]


def execute_stage(handler: StageHandler, context: StageContext[Any]) -> WorkerOutcome:
    """Call `handler`, and map its result or its exception to an outcome."""
    try:
        return Completed(_call_handler(handler, context))
    except StepError as error:
        return StepFailed(error.failure)
    except PathError as error:
        return StepFailed(Failure(Gate.CONTEXT, str(error)))
    except ConflictError as conflict:
        return Conflicted(str(conflict))
    except EngineError as error:
        return EngineFailed(context.engine, error.kind, error.message, time.time(), error.retry_after)
    except (AbortedError, StageDeferredError):
        return Deferred()
    except RedisError as error:
        cause = f"Redis rejected a command of {context.stage}: {error}"
        return Deferred() if is_transient_error(error) else StepFailed(Failure(Gate.HARNESS, cause))
    except (CrewError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (*STORAGE_ERRNOS, errno.EIO):
            return StepFailed(Failure(Gate.HARNESS, f"{error.filename or context.stage}: {error.strerror}"))
        return Deferred(RunResult.from_error(error))
    except Exception as error:
        logger.exception("%s failed on step %s", context.stage, context.job.key)
        return StepFailed(Failure(Gate.HARNESS, f"{context.stage} crashed: {error!r}"))


def commit_outcome(context: StageContext[Any], lease: Lease, outcome: WorkerOutcome) -> Commit | None:
    """Return the committed transition, and its route if the caller must send it; None if `lease` was lost."""
    try:
        return _commit_transition(context, lease, outcome)
    except Exception as error:  # otherwise the lease would expire and the stage be repeated forever
        logger.exception("The result of %s on step %s cannot be stored", context.stage, context.job.key)
        context.events.clear()
        cause = f"the result of {context.stage} cannot be stored: {type(error).__name__}"
        return _commit_transition(context, lease, StepFailed(Failure(Gate.HARNESS, cause)))


def _call_handler(handler: StageHandler, context: StageContext[Any]) -> AnyJob:
    """A stage that uses the workspace neither starts, nor returns a check result, on another git branch."""
    spec = context.spec
    if context.stage.calls_model or context.stage is Stage.RESEARCH:
        return handler(context)
    require_branch(spec.workspace, spec.branch)
    get_masker(spec.workspace, context.execution_id)  # finds credential files newer than the last run
    job = handler(context)
    if context.stage is Stage.CHECK:
        require_branch(spec.workspace, spec.branch)
    return job


def _commit_transition(context: StageContext[Any], lease: Lease, outcome: WorkerOutcome) -> Commit | None:
    transition = compute_transition(context.job, context.stage, outcome, context.spec)
    if transition.failed_attempt:
        context.events.append(build_attempt_event(transition.failed_attempt))
    if run_result := transition.run_result:
        retry_on_transient_error(lambda: context.run.request_stop(run_result))
    route = find_direct_route(transition, context.spec)
    is_committed = retry_on_transient_error(lambda: lease.commit(transition, route, context.events))
    return (transition, route) if is_committed else None
