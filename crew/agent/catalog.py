"""The namespaces that a step may list, and their tools."""

from dataclasses import dataclass
from importlib import import_module

from crew.agent.models import ToolSpec
from crew.agent.tool import Tool
from crew.settings.schema import Settings


@dataclass(frozen=True, slots=True)
class Namespace:
    name: str
    description: str
    tools: tuple[ToolSpec, ...]  # empty for an MCP server, which is queried only when a step loads it


def list_namespaces(settings: Settings) -> list[Namespace]:
    return [
        Namespace(name, description, tuple(tool.spec for tool in list_builtin_tools(name, settings)))
        for name, description in settings.agent.namespaces.items()
    ]


def list_builtin_tools(namespace: str, settings: Settings) -> list[Tool]:
    if namespace in settings.agent.mcp:
        return []
    tools: list[Tool] = import_module(f"crew.agent.tools.{namespace}").TOOLS
    return [tool for tool in tools if tool.spec.name != "web.search" or settings.searxng.endpoint]
