"""The state of a tool loop. It is stored in the step's job, so a crash repeats no turn."""

import json
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from crew.settings.schema import Agent
from crew.step.models import Failure, Flag


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    schema: dict[str, Any]  # of its arguments


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Result:
    header: dict[str, Any]
    text: str = ""  # kept out of the JSON, since a small model misreads escaped code

    def __str__(self) -> str:
        facts = json.dumps(self.header, ensure_ascii=False) if self.header else ""
        return f"{facts}\n{self.text}".strip("\n")


class ToolErrorKind(StrEnum):
    NOT_A_CALL = "not a call"
    SEVERAL = "several calls"
    UNKNOWN = "unknown tool"
    ARGUMENTS = "bad arguments"
    REPEAT = "repeat"
    FINISH_REJECTED = "unearned finish"
    REJECTED = "refused"  # by the tool: a missing file, a path outside the targets


class ToolError(Exception):
    """A failed tool call. The message is sent to the model."""

    def __init__(self, message: str, kind: ToolErrorKind = ToolErrorKind.REJECTED) -> None:
        super().__init__(message)
        self.kind = kind


@dataclass(frozen=True, slots=True)
class Exchange:
    """One turn: the model's reply and the tool's result."""

    reply: str
    result: str = ""
    call: Call | None = None
    slip: ToolErrorKind | None = None
    advanced: bool = False  # it changed state, so earlier calls may now give other results
    cut: bool = False

    @property
    def is_tool_list(self) -> bool:
        """Whether the result documents newly loaded tools, and so must never be truncated."""
        return self.call is not None and self.call.name == "load" and not self.slip


@dataclass(frozen=True, slots=True)
class Loop:
    is_active: bool = False
    turns: tuple[Exchange, ...] = ()
    pending: Exchange | None = None  # a reply that has not been executed yet
    tokens: int = 0
    first_tools: tuple[ToolSpec, ...] = ()  # listed in the system prompt, which never changes
    tools: tuple[ToolSpec, ...] = ()  # currently available
    unloaded: tuple[str, ...] = ()
    files: dict[str, str] = field(default_factory=dict)  # the full text of each written file
    flags: tuple[Flag, ...] = ()  # already reported by `finish`
    seen: dict[str, str] = field(default_factory=dict)  # the hash of each file as it was last read
    seen_whole: dict[str, str] = field(default_factory=dict)  # the hash when it was last shown in full
    page: str = ""  # the browser's URL
    shortened: int = 0  # the number of leading turns that are truncated
    dropped: int = 0  # the number of leading turns that are omitted
    refusal: Failure | None = None  # why `finish` failed on the current files
    check_failed: bool = False  # at the latest call of `check`
    answer: str = ""  # the argument of `finish`

    def find_reached_limit(self, settings: Agent) -> str:
        if len(self.turns) >= settings.max_turns:
            return f"agent.max_turns ({settings.max_turns})"
        return f"agent.max_tokens ({settings.max_tokens:,})" if self.tokens >= settings.max_tokens else ""
