"""Ollama's native protocol: the only one on which it can disable reasoning."""

import json
from dataclasses import asdict
from typing import Any

from pydantic import AliasPath, Field

from crew.engines.adapter import Body, StreamChunk, build_tools, replace_route, resolve_model
from crew.engines.call import EngineError, Health, Request
from crew.engines.openai import build_headers as build_headers  # the same bearer authentication
from crew.engines.transport import HttpClient, WireModel, parse_response
from crew.settings.schema import Engine


class _Message(WireModel):
    content: str | None = None
    thinking: str | None = None
    tool: str = Field(default="", validation_alias=AliasPath("tool_calls", 0, "function", "name"))
    arguments: Any = Field(default=None, validation_alias=AliasPath("tool_calls", 0, "function", "arguments"))


class _Chunk(WireModel):
    message: _Message | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int | None = None
    eval_count: int | None = None
    error: Any = None


class _Tag(WireModel):
    name: str


class _Tags(WireModel):
    models: list[_Tag] | None


class _ModelDetails(WireModel):
    model_info: dict[str, Any] | None = None


def build_body(engine: Engine, request: Request) -> Body:
    return {
        "model": engine.model,
        "messages": [asdict(message) for message in request.messages],
        "stream": True,
        "think": False,
        # Otherwise Ollama silently truncates a prompt that exceeds the window.
        "truncate": False,
        "shift": False,
        "options": {
            "num_ctx": engine.num_ctx,  # constant, because a change reloads the model
            "num_predict": request.max_tokens,
            "temperature": request.temperature,
        },
        **build_tools(request),
    } | ({"format": request.schema} if request.schema else {})


def build_fallback_body(engine: Engine, body: Body, error: EngineError) -> Body | None:
    return None


def parse_chunk(line: bytes) -> StreamChunk:
    chunk = parse_response(_Chunk, line)
    message = chunk.message or _Message()
    return StreamChunk(
        text=message.content or "",
        reasoning=message.thinking or "",
        is_final=chunk.done,
        is_truncated=chunk.done_reason == "length",
        is_error=bool(chunk.error),
        prompt_tokens=chunk.prompt_eval_count,
        reply_tokens=chunk.eval_count,
        tool=message.tool,
        tool_arguments=json.dumps(message.arguments) if message.tool else "",
    )


def list_models(client: HttpClient, endpoint: str) -> list[str]:
    url = replace_route(endpoint, "/chat", "/tags")
    return [tag.name for tag in client.fetch_json(url, _Tags).models or ()]


def fetch_health(client: HttpClient, engine: Engine) -> Health:
    model = resolve_model(engine.model, list_models(client, engine.endpoint))
    url = replace_route(engine.endpoint, "/chat", "/show")
    info = client.fetch_json(url, _ModelDetails, {"model": model}).model_info or {}
    trained_window = info.get(f"{info.get('general.architecture')}.context_length")
    window_tokens = min(engine.num_ctx, trained_window) if isinstance(trained_window, int) else engine.num_ctx
    return Health(model, window_tokens, server="Ollama")
