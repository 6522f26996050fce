"""OpenAI-style chat completions: vLLM, llama.cpp, LM Studio and hosted APIs."""

import re
from dataclasses import asdict
from typing import Any

from pydantic import AliasPath, Field

from crew.engines.adapter import Body, StreamChunk, build_tools, omit_field, replace_route, resolve_model
from crew.engines.call import EngineError, ErrorKind, Health, Request
from crew.engines.transport import HttpClient, WireModel, get_event_data, parse_response
from crew.settings.schema import Engine

_OPTIONAL_FIELDS = ("chat_template_kwargs", "stream_options", "temperature")
_TOOL_CALL = ("tool_calls", 0, "function")
_SERVERS = {"vllm": "vLLM", "llamacpp": "llama.cpp"}  # by the models' `owned_by`
_REPLY_LIMIT_ERROR = re.compile(r"max_tokens|in the completion|output tokens")

# The (endpoint, model, field) triples that were rejected. Later calls omit those fields.
_rejected_fields: set[tuple[str, str, str]] = set()


class _ContentPart(WireModel):
    """Mistral's API sends a list of these. A reasoning part has `thinking` instead of `text`."""

    text: str = ""


class _Delta(WireModel):
    content: str | list[_ContentPart] | None = None
    reasoning_content: Any = None
    reasoning: Any = None  # the same field, as newer vLLM names it
    tool: str | None = Field(default=None, validation_alias=AliasPath(*_TOOL_CALL, "name"))
    arguments: str | None = Field(default=None, validation_alias=AliasPath(*_TOOL_CALL, "arguments"))


class _Choice(WireModel):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Usage(WireModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Chunk(WireModel):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    object: str | None = None
    error: Any = None


class _Model(WireModel):
    id: str
    owned_by: str | None = None
    max_model_len: int | None = None  # vLLM
    context_length: int | None = None  # some hosted APIs


class _Models(WireModel):
    data: list[_Model] | None


class _Props(WireModel):
    total_slots: int | None = None
    n_ctx: int | None = Field(None, validation_alias=AliasPath("default_generation_settings", "n_ctx"))


def build_headers(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def build_body(engine: Engine, request: Request) -> Body:
    fields: Body = {
        "model": engine.model,
        "messages": [asdict(message) for message in request.messages],
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "chat_template_kwargs": {"enable_thinking": False},
        **build_tools(request),
    }
    if request.schema:
        schema = {"name": "reply", "schema": request.schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    return _omit_rejected_fields(engine, fields)


def _omit_rejected_fields(engine: Engine, body: Body) -> Body:
    rejected = {name for name in body if (engine.endpoint, engine.model, name) in _rejected_fields}
    accepted = {name: value for name, value in body.items() if name not in rejected}
    return accepted | {"max_completion_tokens": body["max_tokens"]} if "max_tokens" in rejected else accepted


def build_fallback_body(engine: Engine, body: Body, error: EngineError) -> Body | None:
    mentions_limit = "max_tokens" in body and _REPLY_LIMIT_ERROR.search(error.message)
    if error.kind is ErrorKind.OVER_WINDOW and mentions_limit:
        # vLLM requires prompt + max_tokens to fit the window. Without max_tokens it uses the remainder.
        return omit_field(body, "max_tokens")
    if error.kind is not ErrorKind.REJECTED:
        return None
    rejected = [name for name in _OPTIONAL_FIELDS if name in body and name in error.message]
    if "max_tokens" in body and "max_completion_tokens" in error.message:
        rejected.append("max_tokens")
    if rejected:
        _rejected_fields.update((engine.endpoint, engine.model, name) for name in rejected)
        return _omit_rejected_fields(engine, body)
    if "response_format" in body and "response_format" in error.message:
        return omit_field(body, "response_format")  # not cached: the error may be specific to this schema
    return None


def parse_chunk(line: bytes) -> StreamChunk:
    if line.startswith(b"error:"):  # llama.cpp's own event field
        return StreamChunk(is_error=True)
    data = get_event_data(line)
    if data in (b"", b"[DONE]"):
        return StreamChunk(is_final=bool(data))
    chunk = parse_response(_Chunk, data)
    choice = chunk.choices[0] if chunk.choices else _Choice()
    delta = choice.delta or _Delta()
    content, reasoning = delta.content or "", delta.reasoning_content or delta.reasoning
    return StreamChunk(
        text=content if isinstance(content, str) else "".join(part.text for part in content),
        reasoning=reasoning if isinstance(reasoning, str) else "",
        is_truncated=choice.finish_reason == "length",
        is_error=bool(chunk.error) or chunk.object == "error" or choice.finish_reason in ("abort", "error"),
        prompt_tokens=chunk.usage.prompt_tokens if chunk.usage else None,
        reply_tokens=chunk.usage.completion_tokens if chunk.usage else None,
        tool=delta.tool or "",
        tool_arguments=delta.arguments or "",
    )


def _fetch_models(client: HttpClient, endpoint: str) -> dict[str, _Model]:
    entries = client.fetch_json(replace_route(endpoint, "/chat/completions", "/models"), _Models).data or ()
    return {model.id: model for model in entries}


def list_models(client: HttpClient, endpoint: str) -> list[str]:
    return list(_fetch_models(client, endpoint))


def fetch_health(client: HttpClient, engine: Engine) -> Health:
    entries = _fetch_models(client, engine.endpoint)
    model = resolve_model(engine.model, list(entries))
    entry = entries.get(model)
    server_name = _SERVERS.get((entry and entry.owned_by) or "", "")
    if entry and (window_tokens := entry.max_model_len or entry.context_length):
        return Health(model, window_tokens, server=server_name)
    try:
        props = client.fetch_json(replace_route(engine.endpoint, "/v1/chat/completions", "/props"), _Props)
    except EngineError as error:  # only llama.cpp has the route
        if server_name and error.kind is ErrorKind.KEY_REFUSED:  # its model list needs no key
            raise
        return Health(model, server=server_name)
    return Health(model, props.n_ctx or None, props.total_slots or None, server=server_name)
