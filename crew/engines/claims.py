"""Verification of the capabilities listed in an engine's `claims`."""

import json
from collections.abc import Callable
from dataclasses import replace

from crew.engines.call import (
    EngineError,
    ErrorKind,
    Health,
    Message,
    Reply,
    Request,
    Tool,
    build_object_schema,
)
from crew.engines.reasoning import strip_reasoning
from crew.settings.schema import Engine
from crew.text import to_one_line

MAX_TOKENS = 512  # enough for a model whose reasoning cannot be disabled
_FIELD, _COLOURS = "hue_7", ["teal", "ochre"]
_SCHEMA = build_object_schema(**{_FIELD: {"type": "string", "enum": _COLOURS}})
_TOOL = Tool("paint", "Paints the door.", _SCHEMA)
_TOOL_PROMPT = "Use your tool to paint the door teal."
# No prompt names the field, so a server that ignores the schema or the tool cannot pass by chance.
_TEST_REQUESTS = {
    "structured_output": Request((Message("user", "Name a colour, as JSON."),), MAX_TOKENS, 0, _SCHEMA),
    "tool_calls": Request((Message("user", _TOOL_PROMPT),), MAX_TOKENS, 0, tool=_TOOL),
}


def verify_claims(engine: Engine, health: Health, call: Callable[[Request], Reply]) -> Health:
    """Return `health` with the verified claims, and with an error if any failed or could not be tested."""
    try:
        failures = {claim: _find_claim_failure(_TEST_REQUESTS[claim], call) for claim in engine.claims}
    except EngineError as error:
        return replace(health, fault=error.kind, message=error.message)
    message = "; ".join(f"{claim}: {failure}" for claim, failure in failures.items() if failure)
    proven = tuple(claim for claim, failure in failures.items() if not failure)
    return replace(health, proven=proven, fault=ErrorKind.FALSE_CLAIM if message else None, message=message)


def _find_claim_failure(request: Request, call: Callable[[Request], Reply]) -> str:
    try:
        reply = call(request)
    except EngineError as error:
        if error.kind is not ErrorKind.REJECTED:
            raise
        return error.message
    if request.tool and reply.tool != request.tool.name:
        return f"the reply {to_one_line(reply.text, 60)!r} has no tool call"
    text = reply.tool_arguments if request.tool else reply.text
    return "" if _matches_schema(text) else f"the output {to_one_line(text, 60)!r} violates the schema"


def _matches_schema(text: str) -> bool:
    try:
        return json.loads(strip_reasoning(text)) in [{_FIELD: colour} for colour in _COLOURS]
    except (ValueError, RecursionError):
        return False
