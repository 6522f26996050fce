"""Protocol-independent types for one model call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, Protocol

CHARS_PER_TOKEN = 4  # of English prose; used when a server reports no token counts
RETRY_TEMPERATURES = (0.7, 0.9)


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "user", "assistant"]
    content: str


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool definition for the protocol's native tool calling."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Request:
    messages: tuple[Message, ...]
    max_tokens: int
    temperature: float
    schema: dict[str, Any] | None = None
    tool: Tool | None = None


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    model: str
    cut: bool = False  # truncated at the token limit
    prompt_tokens: int = 0
    reply_tokens: int = 0
    seconds: float = 0
    waited: float = 0  # the part of `seconds` before the stream's first line
    tool: str = ""  # the name of the tool that the model called
    tool_arguments: str = ""  # as JSON


# Receives each text chunk of a reply. Returning True closes the stream and keeps the text so far.
StreamCallback = Callable[[str], bool]


class Caller(Protocol):
    """Makes one call to an already selected engine, or raises EngineError."""

    def __call__(self, request: Request, watch: StreamCallback | None = None) -> Reply: ...


class ErrorKind(StrEnum):
    UNREACHABLE = "unreachable"
    SERVER_ERROR = "server error"  # a 5xx, a timeout or a broken stream: retryable
    RATE_LIMITED = "rate limited"  # or overloaded: retry later, without counting a failure
    MODEL_ABSENT = "model absent"
    KEY_REFUSED = "key refused"
    CREDIT_SPENT = "credit spent"
    OVER_WINDOW = "prompt over the window"
    REJECTED = "request rejected"  # retrying the same request cannot succeed
    FALSE_CLAIM = "claim not proven"

    @property
    def is_permanent(self) -> bool:
        """Whether the error persists until the user fixes it."""
        return self in _PERMANENT


_PERMANENT = {ErrorKind.MODEL_ABSENT, ErrorKind.KEY_REFUSED, ErrorKind.CREDIT_SPENT, ErrorKind.FALSE_CLAIM}


class EngineError(Exception):
    def __init__(self, kind: ErrorKind, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.retry_after = retry_after


@dataclass(frozen=True, slots=True)
class Health:
    """The result of probing an engine's server, without generating tokens."""

    model: str  # the configured model, or else the server's only model
    window: int | None = None
    slots: int | None = None  # None unless the server reports it
    fault: ErrorKind | None = None
    message: str = ""
    proven: tuple[str, ...] = ()  # the engine's verified claims
    server: str = field(default="", compare=False)  # the server software, if identified


def is_same_model(first: str, second: str) -> bool:
    """Compare model names case-insensitively, ignoring Ollama's `:latest` suffix."""
    return first.lower().removesuffix(":latest") == second.lower().removesuffix(":latest")


def get_retry_temperature(temperature: float, failure_count: int) -> float:
    """Raise `temperature` with `failure_count`, so that a retry does not repeat the last reply."""
    return max([temperature, *RETRY_TEMPERATURES[:failure_count]])


def build_object_schema(**properties: object) -> dict[str, Any]:
    """Build a schema that requires exactly `properties`, in order. Strict servers accept no other form."""
    required = list(properties)
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
