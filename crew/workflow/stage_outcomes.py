"""What can happen to a job at a stage: the inputs of `transitions.compute_transition`."""

from dataclasses import dataclass

from crew.engines.call import ErrorKind
from crew.step.models import Failure
from crew.workflow.job import AnyJob, Job, Stage
from crew.workflow.outcome import RunResult


@dataclass(frozen=True, slots=True)
class SuspendedJob:
    """An unfinished job that an earlier execution of the run left in Redis."""

    job: Job
    stage: Stage
    is_held: bool = False


@dataclass(frozen=True, slots=True)
class Started:
    suspended: SuspendedJob | None = None  # the job with the same key


@dataclass(frozen=True, slots=True)
class Completed:
    job: AnyJob  # with the stage's result, which may be a failed attempt


@dataclass(frozen=True, slots=True)
class StepFailed:
    failure: Failure  # one that no further attempt can fix


@dataclass(frozen=True, slots=True)
class Conflicted:
    message: str  # names the files that changed after the step had read them


@dataclass(frozen=True, slots=True)
class EngineFailed:
    engine: str
    kind: ErrorKind
    message: str
    failed_at: float
    retry_after: float | None = None


@dataclass(frozen=True, slots=True)
class Deferred:
    run_result: RunResult | None = None  # set if the stage cannot run until the user has fixed something


@dataclass(frozen=True, slots=True)
class HoldReleased:
    last_change_at: float = 0  # when an earlier step last changed a file


@dataclass(frozen=True, slots=True)
class RoutingStarted:
    """The dispatcher is about to select a queue, and knows which models the engines serve."""


@dataclass(frozen=True, slots=True)
class RoutingFailed:
    failure: Failure


WorkerOutcome = Completed | StepFailed | Conflicted | EngineFailed | Deferred
StageOutcome = Started | WorkerOutcome | HoldReleased | RoutingStarted | RoutingFailed
