"""The status and the result of a step and of a run."""

import errno
from dataclasses import dataclass
from enum import StrEnum

from crew.errors import CrewError, ExitCode
from crew.step.models import Failure

STORAGE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)  # raised only by writes


class Status(StrEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    DONE = "DONE"
    FAILED = "FAILED"
    AUDIT_FAIL = "AUDIT_FAIL"
    BLOCKED = "BLOCKED"
    SKIPPED = "SKIPPED"

    @property
    def has_failed(self) -> bool:
        return self in (Status.FAILED, Status.AUDIT_FAIL)

    @property
    def is_done_or_skipped(self) -> bool:
        return self in (Status.DONE, Status.SKIPPED)

    @property
    def sort_key(self) -> tuple[bool, ...]:
        """The sort key of a report's steps: failed, blocked, waiting, skipped, done."""
        return not self.has_failed, self is not Status.BLOCKED, self.is_done_or_skipped, self is Status.DONE


class Review(StrEnum):
    """What judged a DONE step besides its checks."""

    AUDITED = "audited"
    SELF_AUDITED = "self-audited"
    NO_AUDITOR = "no auditor"
    UNAUDITED = "unaudited"
    MECHANICAL = "no model"

    @property
    def needs_auditor(self) -> bool:
        return self in (Review.AUDITED, Review.SELF_AUDITED)


@dataclass(frozen=True, slots=True)
class Outcome:
    status: Status = Status.PENDING
    attempts: int = 0
    title: str = ""
    executor: str = ""
    engine: str = ""
    review: Review | None = None
    failure: Failure | None = None
    cause: str = ""  # the failure with this step's names and numbers masked, for grouping
    started: float = 0
    ended: float = 0
    changed: tuple[str, ...] = ()
    answer: str = ""  # the final message of a step with tools
    reused: bool = False  # its receipt was valid, so nothing ran
    edited: tuple[str, ...] = ()  # outputs that the user has changed since, which were not overwritten
    warnings: tuple[str, ...] = ()  # content of its context documents that the model did not get
    deletions: tuple[str, ...] = ()  # accepted deletions, one summary line each


class ResultKind(StrEnum):
    COMPLETED = "completed"  # every step is done or skipped
    PARTIAL = "partial"  # the steps that were selected passed, and others remain
    FAILED = "failed"
    PARKED = "parked"
    CANCELLED = "cancelled"
    BROKEN = "broken"  # a system error, such as a full disk


_EXITS = {
    ResultKind.COMPLETED: ExitCode.DONE,
    ResultKind.PARTIAL: ExitCode.DONE,
    ResultKind.PARKED: ExitCode.MISCONFIGURED,
    ResultKind.CANCELLED: ExitCode.INTERRUPTED,
}


@dataclass(frozen=True, slots=True)
class RunResult:
    kind: ResultKind
    cause: str = ""
    cure: str = ""

    @property
    def exit_code(self) -> ExitCode:
        return _EXITS.get(self.kind, ExitCode.FAILED)

    @classmethod
    def from_error(cls, error: CrewError | OSError) -> "RunResult":
        if isinstance(error, OSError):
            verb, fix = "access", "Check the file, its permissions and its disk"
            if error.errno in STORAGE_ERRNOS:
                verb, fix = "write", "Free some space or make it writable"
            cause = f"Cannot {verb} {error.filename or 'a file'}: {error.strerror or error}."
            return cls(ResultKind.BROKEN, cause, f"{fix}, then: crew run --resume")
        kind = ResultKind.PARKED if error.exit_code == ExitCode.MISCONFIGURED else ResultKind.BROKEN
        return cls(kind, error.cause, error.remediation)


_RESUME_REMEDIATION = "Finished work is kept: crew run --resume"
LOST = RunResult(ResultKind.BROKEN, "Redis no longer knows this run.", _RESUME_REMEDIATION)
CANCELLED = RunResult(ResultKind.CANCELLED, "The run was cancelled.", _RESUME_REMEDIATION)
