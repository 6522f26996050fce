"""Anthropic's Messages API."""

from dataclasses import asdict
from urllib.parse import quote

from pydantic import AliasPath, Field

from crew.engines.adapter import Body, StreamChunk, omit_field, replace_route, resolve_model
from crew.engines.call import EngineError, ErrorKind, Health, Request
from crew.engines.transport import HttpClient, WireModel, get_event_data, parse_response
from crew.settings.schema import Engine


class _Usage(WireModel):
    input_tokens: int | None = None  # excludes cached tokens
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None


class _Delta(WireModel):
    text: str | None = None
    stop_reason: str | None = None
    partial_json: str | None = None


class _Event(WireModel):
    type: str
    start_usage: _Usage | None = Field(None, validation_alias=AliasPath("message", "usage"))
    delta: _Delta | None = None
    tool_name: str | None = Field(None, validation_alias=AliasPath("content_block", "name"))
    usage: _Usage | None = None


class _Model(WireModel):
    id: str
    max_input_tokens: int | None = None


class _Models(WireModel):
    data: list[_Model]


def build_headers(key: str | None) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})


def build_body(engine: Engine, request: Request) -> Body:
    # No temperature: current models reject it.
    fields: Body = {
        "model": engine.model,
        "messages": [asdict(message) for message in request.messages if message.role != "system"],
        "stream": True,
        "max_tokens": request.max_tokens,
    }
    if system := "\n\n".join(message.content for message in request.messages if message.role == "system"):
        fields["system"] = system
    if request.schema:
        fields["output_config"] = {"format": {"type": "json_schema", "schema": request.schema}}
    if tool := request.tool:
        definition = {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        fields["tools"] = [definition]
    return fields


def build_fallback_body(engine: Engine, body: Body, error: EngineError) -> Body | None:
    # Only some models accept a schema, and only a subset of JSON Schema.
    mentions_schema = any(word in error.message for word in ("output_config", "output format", "schema"))
    can_retry = error.kind is ErrorKind.REJECTED and "output_config" in body and mentions_schema
    return omit_field(body, "output_config") if can_retry else None


def parse_chunk(line: bytes) -> StreamChunk:
    if not (data := get_event_data(line)):
        return StreamChunk()
    event = parse_response(_Event, data)
    delta = event.delta or _Delta()
    usage = event.start_usage or event.usage or _Usage()
    return StreamChunk(
        text=delta.text or "",
        is_final=event.type == "message_stop",
        is_truncated=delta.stop_reason in ("max_tokens", "model_context_window_exceeded"),
        is_error=event.type == "error",
        prompt_tokens=(usage.input_tokens or 0) + (usage.cache_read_input_tokens or 0),
        reply_tokens=usage.output_tokens if event.type == "message_delta" else None,
        tool=event.tool_name or "",
        tool_arguments=delta.partial_json or "",
    )


def list_models(client: HttpClient, endpoint: str) -> list[str]:
    url = replace_route(endpoint, "/messages", "/models")
    url += "&limit=1000" if "?" in url else "?limit=1000"
    return [model.id for model in client.fetch_json(url, _Models).data]


def fetch_health(client: HttpClient, engine: Engine) -> Health:
    model = engine.model or resolve_model("", list_models(client, engine.endpoint))
    url = replace_route(engine.endpoint, "/messages", f"/models/{quote(model, safe='')}")
    try:
        details = client.fetch_json(url, _Model)  # by name, because the model list omits aliases
    except EngineError as error:
        if error.kind is not ErrorKind.MODEL_ABSENT:
            raise
        return Health(resolve_model(model, list_models(client, engine.endpoint)))
    return Health(model, details.max_input_tokens or None)
