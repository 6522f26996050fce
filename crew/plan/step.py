"""An expanded plan step, with every placeholder filled in. Field names are hashed into receipts."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from crew.settings.schema import Role
from crew.workspace.listing import is_matched


class Allowance(StrEnum):
    """A kind of change that the gates reject unless the step's `allow` lists it."""

    DELETIONS = "deletions"
    SUPPRESSIONS = "suppressions"


@dataclass(frozen=True, slots=True)
class Check:
    argv: tuple[str, ...]
    text: str  # the command, for display
    timeout: float | None = None
    expect_fail: bool = False
    paths: tuple[str, ...] = ()  # the arguments that may be paths; an empty one is the workspace
    as_written: str = field(default="", compare=False)  # its text before an item's names were filled in


@dataclass(frozen=True, slots=True)
class Rename:
    source: str
    destination: str


@dataclass(frozen=True, slots=True)
class WebQuery:
    query: str
    fetch_top: int = 0


@dataclass(frozen=True, slots=True)
class Step:
    """Paths are normalised, with forward slashes, relative to the workspace."""

    key: str  # `N`, or `N:path` for an item of a for_each
    id: int
    title: str
    instructions: str
    targets: tuple[str, ...]
    checks: tuple[Check, ...]
    item: str | None = None
    part: tuple[int, int] | None = None  # (number, count), from 1, when a split document is read in parts
    executor: Role = Role.INTERN
    context_files: tuple[str, ...] = ()
    context_globs: tuple[str, ...] = ()
    depends_on: tuple[int, ...] = ()
    deletes: tuple[str, ...] = ()
    renames: tuple[Rename, ...] = ()
    output_schema: dict[str, Any] | None = None
    web_queries: tuple[WebQuery, ...] = ()
    skills: tuple[str, ...] = ()
    audit_share: float = 1.0
    is_drawn: bool = True  # selected for the audit, by `audit_share`
    collect: Literal["csv", "jsonl"] | None = None
    collected: dict[str, str] = field(default_factory=dict)  # earlier steps' targets, each with its source
    reduce: bool = False
    must_fail_without: str | None = None
    tools: tuple[str, ...] = ()
    target_globs: tuple[str, ...] = ()  # what its tools may write besides the targets
    allow: tuple[Allowance, ...] = ()
    encoding: str | None = None  # of its read-only text files that are not UTF-8

    @property
    def needs_model(self) -> bool:
        return bool(self.targets or self.tools) and self.collect is None

    @property
    def is_question(self) -> bool:
        return bool(self.tools) and not (self.targets or self.target_globs)

    def may_write(self, path: str) -> bool:
        return path in self.writes or is_matched(path, self.target_globs)

    @property
    def writes(self) -> tuple[str, ...]:
        moved_paths = (path for rename in self.renames for path in (rename.source, rename.destination))
        return (*self.targets, *self.deletes, *moved_paths)
