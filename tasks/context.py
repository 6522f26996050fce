"""What a stage's handler is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from crew.abort import AbortSignal
from crew.engines.slots import Slot
from crew.state.job_store import Lease
from crew.state.run_store import RunStore
from crew.workflow.events import Event
from crew.workflow.job import AnyJob, Stage
from crew.workflow.spec import RunSpec

JobT = TypeVar("JobT", bound=AnyJob)


class StageDeferredError(Exception):
    """Run the stage again later, with nothing counted against the step."""


@dataclass(slots=True)
class StageContext(Generic[JobT]):
    run: RunStore
    spec: RunSpec
    execution_id: str
    stage: Stage
    job: JobT
    engine: str
    abort: AbortSignal
    lease: Lease | None = None  # None in a subprocess
    slot: Slot | None = None
    events: list[Event] = field(default_factory=list)  # published by the commit

    @property
    def owner(self) -> str:
        """An ID of the job that is unique across runs."""
        return f"{self.spec.id} {self.job.key}"


# Returns the job with the stage's result.
StageHandler = Callable[[StageContext[Any]], AnyJob]
