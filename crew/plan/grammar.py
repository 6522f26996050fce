"""The plan schema for constrained decoding: flat, with only keywords that all grammar compilers support."""

from collections.abc import Collection
from typing import Any

from crew.plan.schema import Plan

# llama.cpp generates required keys first, and xgrammar follows the listed order, so these come first.
FIRST_KEYS = ("id", "title", "for_each", "context_files", "target_files", "instructions", "acceptance_checks")

_SUPPORTED_KEYWORDS = ("type", "enum", "required", "additionalProperties")


def build_reply_schema(skills: Collection[str], *, search: bool) -> dict[str, Any]:
    published = Plan.model_json_schema()
    schema = _flatten_schema(published, published["$defs"])
    del schema["properties"]["$schema"]
    step = schema["properties"]["steps"]["items"]
    properties = step["properties"]
    properties["for_each"] = properties["context_files"]
    properties["skills"]["items"]["enum"] = sorted(skills)
    properties["tools"]["items"]["enum"] = ["fs", "shell"]  # only the director may grant external access
    if not skills:
        del properties["skills"]
    if not search:
        del properties["web_queries"]
    step["properties"] = {name: properties[name] for name in (*FIRST_KEYS, *properties)}
    step["required"] = list(FIRST_KEYS)
    return schema


def _flatten_schema(node: dict[str, Any], defs: dict[str, Any]) -> dict[str, Any]:
    if "$ref" in node:
        return _flatten_schema(defs[node["$ref"].rpartition("/")[2]], defs)
    if "anyOf" in node:
        options = [_flatten_schema(option, defs) for option in node["anyOf"] if option.get("type") != "null"]
        return options[0] if len(options) == 1 else {"anyOf": options}
    flat = {keyword: node[keyword] for keyword in _SUPPORTED_KEYWORDS if keyword in node}
    if "items" in node:
        flat["items"] = _flatten_schema(node["items"], defs)
    if "properties" in node:
        flat["properties"] = {key: _flatten_schema(child, defs) for key, child in node["properties"].items()}
    return flat
