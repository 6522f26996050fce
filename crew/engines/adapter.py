"""The interface that each protocol module implements, and their shared helpers."""

from dataclasses import asdict, dataclass
from typing import Any, Protocol
from urllib.parse import urlsplit

from crew.engines.call import EngineError, ErrorKind, Health, Request, is_same_model
from crew.engines.transport import HttpClient
from crew.settings.schema import Engine
from crew.text import format_list

Body = dict[str, Any]


@dataclass(frozen=True, slots=True)
class StreamChunk:
    text: str = ""
    reasoning: str = ""  # set if the server sends it in a separate field
    is_final: bool = False
    is_truncated: bool = False
    is_error: bool = False
    prompt_tokens: int | None = None
    reply_tokens: int | None = None
    tool: str = ""
    tool_arguments: str = ""


class ProtocolAdapter(Protocol):
    def build_headers(self, key: str | None) -> dict[str, str]: ...

    def build_body(self, engine: Engine, request: Request) -> Body: ...

    def build_fallback_body(self, engine: Engine, body: Body, error: EngineError) -> Body | None:
        """Return a reduced `body` to retry with after `error`, or None."""

    def parse_chunk(self, line: bytes) -> StreamChunk: ...

    def list_models(self, client: HttpClient, endpoint: str) -> list[str]: ...

    def fetch_health(self, client: HttpClient, engine: Engine) -> Health: ...


def replace_route(endpoint: str, old_suffix: str, new_suffix: str) -> str:
    """Replace the path suffix `old_suffix` of `endpoint`, keeping a reverse proxy's prefix and the query."""
    url = urlsplit(endpoint)
    return url._replace(path=url.path.rstrip("/").removesuffix(old_suffix) + new_suffix).geturl()


def build_tools(request: Request) -> Body:
    """Return the `tools` field in the format that Ollama and OpenAI share."""
    return {"tools": [{"type": "function", "function": asdict(request.tool)}]} if request.tool else {}


def omit_field(body: Body, field: str) -> Body:
    return {name: value for name, value in body.items() if name != field}


def resolve_model(requested: str, served: list[str]) -> str:
    if not requested and len(served) == 1:
        return served[0]
    if requested and (matches := [model for model in served if is_same_model(requested, model)]):
        # Ollama matches names case-insensitively; other servers require their own spelling.
        spellings = {requested, f"{requested}:latest", requested.removesuffix(":latest")}
        return matches[0] if spellings.isdisjoint(matches) else requested
    choices = format_list([*map(repr, served)], 20)
    if requested:
        detail = f"no model {requested!r}; it has {choices or 'none'}"
    else:
        detail = f"several models; set `model` to one of {choices}" if served else "no models"
    raise EngineError(ErrorKind.MODEL_ABSENT, f"the server has {detail}")
