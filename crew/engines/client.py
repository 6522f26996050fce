"""Protocol-independent client for model servers."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from crew.abort import AbortSignal
from crew.engines import anthropic, ollama, openai
from crew.engines.adapter import ProtocolAdapter, StreamChunk
from crew.engines.call import CHARS_PER_TOKEN, EngineError, ErrorKind, Health, Reply, Request, StreamCallback
from crew.engines.errors import make_server_error
from crew.engines.json_end import JsonEndDetector, is_json
from crew.engines.reasoning import record_finished_reply, strip_reasoning
from crew.engines.transport import PROBE_SECONDS, HttpClient, get_event_data
from crew.settings.schema import Engine

MAX_REPLY_CHARS = 8_000_000
MAX_TRAILING_WHITESPACE = 1000

_ADAPTERS: dict[str, ProtocolAdapter] = {"ollama": ollama, "openai": openai, "anthropic": anthropic}


def request_completion(
    engine: Engine,
    request: Request,
    *,
    key: str | None,
    abort: AbortSignal,
    watch: StreamCallback | None = None,
) -> Reply:
    """Make one streamed call. Raise EngineError, or AbortedError once `abort` is triggered."""
    adapter, client = _create_client(engine, key, engine.timeout, abort)
    body = adapter.build_body(engine, request)
    while True:
        builder = _ReplyBuilder(request, watch)
        try:
            with client.stream_lines(engine.endpoint, body) as lines:
                builder.consume_chunks(_parse_chunks(adapter, lines, client.key))
            reply = builder.build_reply(engine.model)
            if builder.is_ended and not (reply.cut or request.schema) and reply.text.strip():
                record_finished_reply(engine.endpoint, engine.model, reply.text)
            return reply
        except EngineError as error:
            fallback_body = None if builder.char_count else adapter.build_fallback_body(engine, body, error)
            if fallback_body is None:
                raise
            body = fallback_body


def probe_engine(engine: Engine, key: str | None) -> Health:
    """Fetch the health of `engine` without generating tokens. Errors are returned, not raised."""
    try:
        adapter, client = _create_client(engine, key, min(engine.timeout, PROBE_SECONDS), AbortSignal())
        return adapter.fetch_health(client, engine)
    except EngineError as error:
        return Health(engine.model, fault=error.kind, message=error.message)


def list_models(endpoint: str, key: str | None) -> list[str]:
    adapter, client = _create_client(Engine(endpoint=endpoint), key, PROBE_SECONDS, AbortSignal())
    return adapter.list_models(client, endpoint)


def _create_client(
    engine: Engine, key: str | None, timeout: float, abort: AbortSignal
) -> tuple[ProtocolAdapter, HttpClient]:
    try:
        adapter = _ADAPTERS[engine.protocol]
        engine.host.encode("idna")
    except ValueError:
        raise EngineError(ErrorKind.UNREACHABLE, "`endpoint` is not a valid address") from None
    key = key and key.strip()
    return adapter, HttpClient(adapter.build_headers(key), key, timeout, abort)


def _parse_chunks(adapter: ProtocolAdapter, lines: Iterator[bytes], key: str | None) -> Iterator[StreamChunk]:
    for line in filter(None, lines):
        chunk = adapter.parse_chunk(line)
        if chunk.is_error:
            raise make_server_error(200, (get_event_data(line) or line).decode(errors="replace"), key)
        yield chunk


@dataclass(slots=True)
class _ReplyBuilder:
    request: Request
    on_chunk: StreamCallback | None
    start_time: float = field(default_factory=time.monotonic)
    first_chunk_seconds: float = 0
    texts: list[str] = field(default_factory=list)
    char_count: int = 0
    reasoning: list[str] = field(default_factory=list)
    reasoning_chars: int = 0
    is_ended: bool = False  # by the server
    trailing_whitespace: int = 0
    json_end: JsonEndDetector = field(default_factory=JsonEndDetector)
    is_truncated: bool = False
    prompt_tokens: int | None = None
    reply_tokens: int | None = None
    tool: str = ""
    tool_arguments: list[str] = field(default_factory=list)

    def consume_chunks(self, chunks: Iterator[StreamChunk]) -> None:
        for chunk in chunks:
            self.first_chunk_seconds = self.first_chunk_seconds or time.monotonic() - self.start_time
            self.is_truncated |= chunk.is_truncated
            self.prompt_tokens = chunk.prompt_tokens or self.prompt_tokens
            self.reply_tokens = chunk.reply_tokens or self.reply_tokens
            self.tool = self.tool or chunk.tool
            if chunk.tool_arguments:
                self.tool_arguments.append(chunk.tool_arguments)
            if chunk.reasoning:
                self.reasoning.append(chunk.reasoning)
                self.reasoning_chars += len(chunk.reasoning)
                if self.reasoning_chars > MAX_REPLY_CHARS:
                    self.is_truncated = True
                    return
            self.is_ended = chunk.is_final
            if (chunk.text and self._append_text(chunk.text)) or chunk.is_final:
                return
        raise EngineError(ErrorKind.SERVER_ERROR, "the stream ended without its end marker")

    def _append_text(self, text: str) -> bool:
        """Append `text`, and return whether to stop reading the stream."""
        self.texts.append(text)
        self.char_count += len(text)
        if self.on_chunk and self.on_chunk(text):
            return True
        if self.char_count > MAX_REPLY_CHARS:
            self.is_truncated = True
            return True
        # A schema-constrained model can emit whitespace up to the token limit, inside or after its value.
        if self.request.schema and self.json_end.is_overrun(text):
            return True
        self.trailing_whitespace = self.trailing_whitespace + len(text) if text.isspace() else 0
        if self.request.schema and self.trailing_whitespace > MAX_TRAILING_WHITESPACE:
            self.is_truncated = not is_json("".join(self.texts))
            return True
        return False

    def _get_text(self) -> str:
        text = "".join(self.texts)
        if self.request.schema and not text.strip():
            # A schema forbids the closing marker, so some servers label the whole value as reasoning.
            recovered = strip_reasoning("".join(self.reasoning))
            return recovered if is_json(recovered) else text
        return text

    def build_reply(self, model: str) -> Reply:
        prompt_chars = sum(len(message.content) for message in self.request.messages)
        # A stream closed early has no token counts. Each chunk was at least one token.
        chunk_count = len(self.texts) + len(self.reasoning)
        estimate = max(chunk_count, math.ceil((self.char_count + self.reasoning_chars) / CHARS_PER_TOKEN))
        return Reply(
            text=self._get_text(),
            model=model,
            cut=self.is_truncated,
            prompt_tokens=self.prompt_tokens or math.ceil(prompt_chars / CHARS_PER_TOKEN),
            reply_tokens=self.reply_tokens or estimate,
            seconds=time.monotonic() - self.start_time,
            waited=self.first_chunk_seconds,
            tool=self.tool,
            tool_arguments="".join(self.tool_arguments),
        )
