"""The data passed between the stages of a step."""

from dataclasses import dataclass, field
from enum import StrEnum

from crew.workspace.models import CheckResult, TextFile


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    description: str
    body: str


@dataclass(frozen=True, slots=True)
class WebSource:
    query: str
    title: str
    url: str
    snippet: str
    page: str = ""
    note: str = ""  # why the page could not be fetched


@dataclass(frozen=True, slots=True)
class Inputs:
    """The executor's and auditor's inputs, so that model workers need no file access."""

    context: tuple[TextFile, ...] = ()  # never repeats a target
    originals: dict[str, TextFile] = field(default_factory=dict)  # the targets that exist
    hashes: dict[str, str | None] = field(default_factory=dict)  # of every path the step writes
    skills: tuple[Skill, ...] = ()
    web: tuple[WebSource, ...] = ()
    folded: dict[str, str] = field(default_factory=dict)  # hashes of the files that a reduce summarized
    warnings: tuple[str, ...] = ()  # of documents that were read but are not in `context`
    regenerated: tuple[str, ...] = ()  # the originals that are this step's own unmodified output

    @property
    def original_texts(self) -> dict[str, str]:
        return {path: file.text for path, file in self.originals.items()}

    @property
    def guarded_texts(self) -> dict[str, str]:
        """The originals that the deletion gate protects: all but the step's own earlier output."""
        return {path: text for path, text in self.original_texts.items() if path not in self.regenerated}

    def list_warnings(self) -> tuple[str, ...]:
        """Return the document content that the model did not get, each prefixed with its path."""
        return (*self.warnings, *(warning for file in self.context for warning in format_warnings(file)))


def format_warnings(file: TextFile) -> tuple[str, ...]:
    return tuple(f"{file.path}: {warning}" for warning in file.warnings)


class Gate(StrEnum):
    """Where a step or an attempt failed."""

    CONTEXT = "context"
    WEB = "web"
    ENGINE = "engine"
    REPLY = "reply"
    CHECK = "check"
    AUDIT = "audit"
    HARNESS = "harness"


@dataclass(frozen=True, slots=True)
class Failure:
    gate: Gate
    cause: str  # one line
    detail: str = ""  # for the next attempt and the director: a check's output, an audit's issues
    command: str = ""  # the check that `cause` names, if any


class StepError(Exception):
    """Raised by a stage to fail the attempt or the step."""

    def __init__(self, gate: Gate, cause: str, detail: str = "", command: str = "") -> None:
        super().__init__(cause)
        self.failure = Failure(gate, cause, detail, command)


@dataclass(frozen=True, slots=True)
class Verdict:
    passed: bool
    issues: tuple[str, ...] = ()


class ReplyFormat(StrEnum):
    WHOLE = "whole"  # each file in a fenced block
    ENVELOPE = "envelope"  # each file in one JSON object
    DOCUMENT = "document"  # the one target, under the step's output_schema
    EDITS = "edits"  # find and replace, as JSON
    BLOCKS = "blocks"  # find and replace, in fenced blocks
    DEFINITIONS = "definitions"  # only the definitions that change

    @property
    def takes_edits(self) -> bool:
        return self in (ReplyFormat.EDITS, ReplyFormat.BLOCKS)


class Extent(StrEnum):
    """How much of its targets an attempt was shown."""

    WHOLE = "whole"
    RELATED = "related"  # as NAMED, and the functions that use a word of the step
    NAMED = "named"  # the functions that the step names, and those that they call


class FlagKind(StrEnum):
    DELETION = "deletion"
    ASSERTION = "changed assertion"
    COPY_ERROR = "changed comment or string"
    SUPPRESSION = "suppression"


class Ruling(StrEnum):
    """Why a flagged change is accepted, or what happens to it."""

    EDIT = "stated as an edit"
    NAMED = "named in the instructions"
    ALLOWED = "allowed by the step"
    UNUSED = "unused import"
    AUDIT = "confirmed by the audit"  # applied only with the auditor's pass
    RETURNED = "returned"  # to the executor, which may repeat it
    REJECTED = "rejected"


@dataclass(frozen=True, slots=True)
class Flag:
    """A change that may be an accident, or a way to pass a check without doing the work."""

    path: str
    kind: FlagKind
    ruling: Ruling
    lines: tuple[tuple[int, str], ...]  # numbered from 1: in the original, or for added text in the attempt

    @property
    def is_open(self) -> bool:
        return self.ruling in (Ruling.AUDIT, Ruling.RETURNED)


@dataclass(frozen=True, slots=True)
class Attempt:
    reply: str = ""
    cut: bool = False
    engine: str = ""
    model: str = ""
    files: dict[str, str] | None = None  # every target's whole new text, once the reply is validated
    checks: tuple[CheckResult, ...] = ()
    verdict: Verdict | None = None
    failure: Failure | None = None
    form: ReplyFormat = ReplyFormat.WHOLE
    extent: Extent = Extent.WHOLE
    looped: bool = False  # the stream was ended because it repeated itself
    hint: str = ""  # the extra instructions of a retry
    spare: bool = False  # sampled with the previous attempt, so it does not count as a retry
    shows_previous: bool = False  # its prompt showed the previous attempt, and its edits apply to that
    flags: tuple[Flag, ...] = ()
    # The targets that a check rewrote, with their BOM and line endings. These bytes are applied.
    verbatim_files: dict[str, str] = field(default_factory=dict)
