"""The job types: the state that a step, a reduce fold or a tree check carries from stage to stage."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Self

from crew.agent.models import Loop
from crew.plan.step import Step
from crew.settings.schema import Role
from crew.step.flags import find_unaudited_failure
from crew.step.models import Attempt, Failure, Inputs
from crew.step.reduce import Fold, build_notes_request
from crew.workflow.tree_checks import TreeCheck


class Stage(StrEnum):
    """The Celery task names, in execution order."""

    GATHER = "gather-context"
    RESEARCH = "web-research"
    GENERATE = "intern-generate"
    TURN = "agent-turn"  # TURN and TOOL replace GENERATE, VALIDATE and CHECK in a step with tools
    TOOL = "agent-tool"
    VALIDATE = "validate-write"
    CHECK = "check"
    AUDIT = "audit"
    SETTLE = "settle"
    CHECK_TREE = "check-tree"  # the only stage of a TreeCheckJob

    @property
    def calls_model(self) -> bool:
        return self in (Stage.GENERATE, Stage.TURN, Stage.AUDIT)


@dataclass(frozen=True, slots=True)
class Progress:
    """The small fields of a job, which are enough to route it without loading its texts."""

    started: float = 0
    budget: int = 0  # characters of context
    hint: str = ""
    escalated: bool = False
    verify_only: bool = False  # check and audit the files as they are, with no executor
    stale: tuple[str, ...] = ()  # outputs whose item was deleted, which context globs exclude
    models: dict[str, str] = field(default_factory=dict)  # of the engines whose settings name no model
    prompt_chars: int = 0
    folds: tuple[Fold, ...] = ()  # that must end before the context fits the budget
    current: int = 0  # the index of the attempt being judged
    author_engine: str = ""
    author_model: str = ""
    turn_models: tuple[str, ...] = ()  # the models that took an agent turn, and so may not audit
    has_waited: bool = False  # for the earlier steps, after the last attempt failed
    rechecks: tuple[int, ...] = ()  # indexes of the attempts to check again after that wait
    restarts: int = 0  # after a concurrent change to the step's files
    failure: Failure | None = None  # one that no further attempt can fix


@dataclass(frozen=True, slots=True)
class EngineErrorCounts:
    """The failed calls of the current model stage. They do not count as attempts."""

    by_engine: dict[str, int] = field(default_factory=dict)
    rate_limit_count: int = 0
    since: float = 0
    message: str = ""


@dataclass(frozen=True)
class Job:
    """A plan step in execution."""

    step: Step
    progress: Progress = field(default_factory=Progress)
    engine_errors: EngineErrorCounts = field(default_factory=EngineErrorCounts)
    inputs: Inputs = field(default_factory=Inputs)
    attempts: tuple[Attempt, ...] = ()
    pending_samples: tuple[Attempt, ...] = ()  # sampled replies that have not been validated yet
    loop: Loop = field(default_factory=Loop)

    @property
    def key(self) -> str:
        return self.step.key

    @property
    def title(self) -> str:
        return self.effective_step.title

    @property
    def effective_step(self) -> Step:
        """What the stages execute. The receipt is written for `step`, as the plan has it."""
        if self.progress.verify_only:  # the user has already done the deletes and renames
            return replace(self.step, deletes=(), renames=())
        return replace(self.step, executor=Role.MANAGER) if self.progress.escalated else self.step

    @property
    def has_executor(self) -> bool:
        return self.step.needs_model and not self.progress.verify_only

    @property
    def attempt(self) -> Attempt:
        return self.attempts[self.progress.current]

    @property
    def counted_attempts(self) -> tuple[Attempt, ...]:
        """The attempts that count against `run.max_step_retries`."""
        return tuple(attempt for attempt in self.attempts if not attempt.spare)

    @property
    def failure(self) -> Failure | None:
        """Why the step fails if it settles now."""
        if self.progress.failure or not self.attempts:
            return self.progress.failure
        if self.attempt.failure:
            return self.attempts[-1].failure
        return None if self.attempt.verdict else find_unaudited_failure(self.attempt.flags)

    def with_progress(self, **changes: Any) -> Self:
        return replace(self, progress=replace(self.progress, **changes))

    def with_attempt(self, **changes: Any) -> Self:
        """Apply `changes` to the current attempt."""
        attempts = list(self.attempts)
        attempts[self.progress.current] = replace(self.attempt, **changes)
        return replace(self, attempts=tuple(attempts))

    def with_new_attempt(self, attempt: Attempt) -> Self:
        return replace(self, attempts=(*self.attempts, attempt))._select_attempt(len(self.attempts))

    def with_next_recheck(self) -> Self:
        """Make the first attempt of `progress.rechecks`, if there is one, the current attempt."""
        if not self.progress.rechecks:
            return self
        index, *remaining = self.progress.rechecks
        return self._select_attempt(index).with_progress(rechecks=tuple(remaining)).with_attempt(failure=None)

    def without_results(self) -> Self:
        job = replace(self, inputs=Inputs(), attempts=(), pending_samples=(), loop=Loop())
        return replace(job, engine_errors=EngineErrorCounts())

    def _select_attempt(self, index: int) -> Self:
        attempt = self.attempts[index]
        return self.with_progress(current=index, author_engine=attempt.engine, author_model=attempt.model)


@dataclass(frozen=True, kw_only=True)
class FoldJob(Job):
    """Summarises one group of the context of `step`, a `reduce` step. It writes none of the user's files."""

    fold: Fold

    @property
    def key(self) -> str:
        return self.fold.key

    @cached_property
    def effective_step(self) -> Step:
        return build_notes_request(self.fold, super().effective_step)


@dataclass(frozen=True)
class TreeCheckJob:
    """Runs checks on the workspace itself, with no attempt."""

    tree_check: TreeCheck
    failure: Failure | None = None  # set when the checks could not be run

    @property
    def key(self) -> str:
        return self.tree_check.key

    @property
    def title(self) -> str:
        return "; ".join(check.text for check in self.tree_check.checks)


AnyJob = Job | TreeCheckJob


@dataclass(frozen=True, slots=True)
class Route:
    queue: str
    engine: str = ""
