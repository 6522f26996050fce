"""Builds tools from typed functions."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from crew.agent.models import Result, ToolSpec


@dataclass(frozen=True, slots=True)
class Tool:
    spec: ToolSpec
    run: Callable[..., Result]  # takes the ToolContext, then keyword arguments


def build_tools(namespace: str, **functions: Callable[..., Result]) -> list[Tool]:
    """Build one tool per keyword. The keyword is the name that the model calls."""
    return [Tool(_build_spec(f"{namespace}.{name}".lstrip("."), run), run) for name, run in functions.items()]


def _build_spec(name: str, function: Callable[..., Result]) -> ToolSpec:
    _context, *parameters = inspect.signature(function).parameters.values()
    schema: dict[str, Any] = {
        "type": "object",
        "properties": {param.name: TypeAdapter(param.annotation).json_schema() for param in parameters},
        "required": [param.name for param in parameters if param.default is param.empty],
        "additionalProperties": False,
    }
    return ToolSpec(name, inspect.getdoc(function) or "", schema)
