"""Proxies the tools of the MCP servers in `agent.mcp`."""

import json
import sys
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from jsonschema import Draft202012Validator
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.types import CONNECTION_CLOSED

from crew.agent.context import ToolContext
from crew.agent.models import Result, ToolError, ToolSpec
from crew.agent.sessions import run_in_session
from crew.agent.tool import Tool
from crew.home import ensure_home_directory
from crew.text import to_one_line

MAX_TOOLS = 100
MAX_REFERENCE_DEPTH = 3
_PROPERTY_MAP_KEYS = ("properties", "patternProperties")
_OMITTED_KEYS = ("title", "$defs", "definitions", "$schema", "$id", "$ref", "$dynamicRef")

_META_VALIDATOR = Draft202012Validator(Draft202012Validator.META_SCHEMA)
T = TypeVar("T")


def list_remote_specs(context: ToolContext, namespace: str) -> list[ToolSpec]:
    async def list_specs(client: Client) -> list[ToolSpec]:
        specs: list[ToolSpec] = []
        cursor = None
        while len(specs) < MAX_TOOLS:
            page = await client.list_tools(cursor=cursor)
            for tool in page.tools:
                if _META_VALIDATOR.is_valid(tool.input_schema):
                    schema = _inline_references(tool.input_schema, tool.input_schema)
                    description = to_one_line(tool.description or "")
                    specs.append(ToolSpec(f"{namespace}.{tool.name}", description, schema))
            if not (cursor := page.next_cursor):
                break
        return specs[:MAX_TOOLS]

    return _run_with_client(context, namespace, list_specs)


def build_remote_tool(spec: ToolSpec) -> Tool:
    namespace, _, name = spec.name.partition(".")

    def run(context: ToolContext, /, **arguments: Any) -> Result:
        async def call_tool(client: Client) -> Result:
            try:
                result = await client.call_tool(name, arguments)
            except MCPError as error:
                if error.code == CONNECTION_CLOSED:
                    raise
                raise ToolError(f"{spec.name} failed: {error}") from None
            text = "\n".join(p.text if p.type == "text" else f"[{p.type}]" for p in result.content)
            if result.is_error:
                raise ToolError(f"{spec.name} failed: {text}")
            text = text or json.dumps(result.structured_content or "", ensure_ascii=False)
            return Result({"ok": True}, text)

        return _run_with_client(context, namespace, call_tool)

    return Tool(spec, run)


def _run_with_client(context: ToolContext, namespace: str, operation: Callable[[Client], Awaitable[T]]) -> T:
    server, variables = context.settings.agent.mcp[namespace], context.environment.variables
    parameters = StdioServerParameters(
        command=server.command[0],
        args=list(server.command[1:]),
        env={name: variables[name] for name in ("PATH", *server.env) if name in variables},
        cwd=ensure_home_directory("mcp"),  # `python -m` and `npx` would load code from the workspace
    )
    log = sys.__stderr__ or sys.stderr  # Celery replaces stderr with a logger that has no descriptor
    return run_in_session(context, namespace, lambda: Client(stdio_client(parameters, log)), operation)


def _inline_references(node: Any, root: dict[str, Any], depth: int = 0) -> Any:
    """Inline the local `$ref`s of `node`, which cannot resolve in a turn's schema. Drop remote ones."""
    if isinstance(node, list):
        return [_inline_references(member, root, depth) for member in node]
    if not isinstance(node, dict):
        return node
    if isinstance(reference := node.get("$ref"), str):
        definitions = root.get("$defs") or root.get("definitions") or {}
        if not reference.startswith("#/") or depth >= MAX_REFERENCE_DEPTH:
            return {}
        return _inline_references(definitions.get(reference.rpartition("/")[2], {}), root, depth + 1)
    flat = {}
    for key, value in node.items():
        if key in _PROPERTY_MAP_KEYS and isinstance(value, dict):
            flat[key] = {name: _inline_references(child, root, depth) for name, child in value.items()}
        elif key in ("enum", "const", "default"):
            flat[key] = value
        elif key not in _OMITTED_KEYS:
            flat[key] = _inline_references(value, root, depth)
    return flat
