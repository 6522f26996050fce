"""Builds the JSON schema of a tool call, and parses and validates a reply as one."""

import json
import re
from collections.abc import Sequence
from typing import Any

from crew.agent.models import Call, Exchange, Loop, ToolError, ToolErrorKind, ToolSpec
from crew.engines.call import build_object_schema
from crew.engines.reasoning import strip_reasoning
from crew.step.reply.parse import parse_json_reply
from crew.text import escape_surrogates, to_one_line

MAX_NESTING = 30
_CALL_START = re.compile(r'\{\s*"name"\s*:')
_FORMAT_HINT = 'Reply with one JSON object that has only the keys "name" and "arguments".'


def build_turn_schema(tools: Sequence[ToolSpec]) -> dict[str, Any]:
    calls = (
        build_object_schema(name={"type": "string", "enum": [t.name]}, arguments=t.schema) for t in tools
    )
    return {"anyOf": list(calls)}


def format_signature(tool: ToolSpec) -> str:
    """Format `tool` as a function signature, which takes far fewer tokens than its schema."""
    required = tool.schema.get("required", ())
    arguments = (
        f"{name}{'' if name in required else '?'}{_format_annotation(schema)}"
        for name, schema in tool.schema.get("properties", {}).items()
    )
    return f"{tool.name}({', '.join(arguments)})"


def _format_annotation(schema: Any) -> str:
    """Format a type annotation. Avoid raw schemas where possible, because small models echo them."""
    match schema:
        case {"type": str(kind), **rest} if not rest:
            return "" if kind == "string" else f": {kind}"
        case {"enum": list(choices), **rest} if rest.keys() <= {"type"}:
            return f": {' or '.join(json.dumps(choice, ensure_ascii=False) for choice in choices)}"
    return f": {json.dumps(schema, ensure_ascii=False)}"


def format_tool_list(tools: Sequence[ToolSpec]) -> str:
    return "\n".join(f"{format_signature(tool)}: {tool.description}" for tool in tools)


def read_call(turn: Exchange, loop: Loop) -> Call:
    reply = strip_reasoning(turn.reply, is_cut=turn.cut)
    value = parse_json_reply(reply)
    match value:
        case {"name": str(name), "arguments": dict(arguments)} if len(value) == 2 and _is_storable(value):
            _validate_arguments(_get_tool_spec(name, loop), arguments)
            return Call(name, arguments)
    if len(_CALL_START.findall(strip_reasoning(turn.reply))) > 1:
        message = "That was several calls, and none was made. Send only the first."
        raise ToolError(message, ToolErrorKind.SEVERAL)
    if turn.cut:
        message = "That was too long, and was cut off. Send one shorter call."
        raise ToolError(message, ToolErrorKind.NOT_A_CALL)
    raise ToolError(f"That was not a tool call. {_FORMAT_HINT}", ToolErrorKind.NOT_A_CALL)


def _is_storable(value: Any, depth: int = 0) -> bool:
    """Return False for lone surrogates and for nesting over MAX_NESTING, which a job cannot serialize."""
    if isinstance(value, dict | list):
        members = [*value, *value.values()] if isinstance(value, dict) else value
        return depth < MAX_NESTING and all(_is_storable(member, depth + 1) for member in members)
    return not isinstance(value, str) or escape_surrogates(value) == value


def _get_tool_spec(name: str, loop: Loop) -> ToolSpec:
    if tool := next((tool for tool in loop.tools if tool.name == name), None):
        return tool
    if (namespace := name.partition(".")[0]) in loop.unloaded:
        raise ToolError(f'First call load with the namespace "{namespace}".', ToolErrorKind.UNKNOWN)
    names = ", ".join(tool.name for tool in loop.tools)
    raise ToolError(f"There is no such tool. The tools are: {names}.", ToolErrorKind.UNKNOWN)


def _validate_arguments(tool: ToolSpec, arguments: dict[str, Any]) -> None:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    try:
        error = best_match(Draft202012Validator(tool.schema).iter_errors(arguments))
    except re.error:  # an MCP server's pattern may use JavaScript syntax; that server validates it
        return
    if error:
        message = f"Wrong arguments: {to_one_line(error.message)}. Use {format_signature(tool)}."
        raise ToolError(message, ToolErrorKind.ARGUMENTS)
