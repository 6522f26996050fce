"""Chooses the reply format that needs the fewest tokens, and its fallback on a retry."""

import re
from collections.abc import Sequence
from typing import Any

from crew.engines.call import build_object_schema
from crew.plan.budget import CHARS_PER_TOKEN
from crew.plan.step import Step
from crew.settings.schema import Engine
from crew.step.models import Attempt, Gate, Inputs, ReplyFormat
from crew.step.reply.file_types import is_prose
from crew.step.reply.mentions import Mentions
from crew.step.reply.stubs import find_named_stubs
from crew.syntax.languages import get_grammar_name, get_suffix
from crew.syntax.statements import list_definitions

MIN_EDITED_CHARS = 600  # a smaller file costs little more to rewrite than to edit


def choose_format(
    step: Step, inputs: Inputs, earlier: Sequence[Attempt], mentions: Mentions, engine: Engine
) -> ReplyFormat:
    if step.output_schema is not None:
        return ReplyFormat.DOCUMENT
    json_only = engine.reply_format == "json"
    whole_format = ReplyFormat.ENVELOPE if json_only else ReplyFormat.WHOLE
    size = sum(len(file.text) for file in inputs.originals.values())
    all_exist = len(inputs.originals) == len(step.targets)
    fits = size < engine.get_reply_budget(step.executor) * CHARS_PER_TOKEN * 0.9
    if not json_only and _should_request_definitions(inputs, mentions, size):
        unreadable = any(a.failure and a.failure.gate is Gate.REPLY and not a.cut for a in earlier[-1:])
        # The third attempt takes a form that can also remove code.
        if unreadable or len(earlier) % 3 == 2:
            return whole_format if fits else ReplyFormat.BLOCKS
        return ReplyFormat.DEFINITIONS
    if size < MIN_EDITED_CHARS:
        return whole_format
    text_edits = [ReplyFormat.EDITS, ReplyFormat.BLOCKS] if all_exist else [ReplyFormat.BLOCKS]
    edits = [ReplyFormat.EDITS] if json_only else text_edits
    if not fits or any(attempt.cut and attempt.form is whole_format for attempt in earlier):
        fallbacks = edits
    elif _changes_most_lines(step, inputs, mentions):
        fallbacks = [whole_format, whole_format, edits[0]]
    else:
        fallbacks = [edits[0], whole_format, whole_format]
    # Repetition is a sampling failure, so a format that looped is retried once at a higher temperature.
    return fallbacks[(len(earlier) - any(attempt.looped for attempt in earlier)) % len(fallbacks)]


def _should_request_definitions(inputs: Inputs, mentions: Mentions, size: int) -> bool:
    """Return whether the instructions name a stub, or only a new function such as `last(items)`."""
    files = inputs.originals.values()
    if not files or not all(get_grammar_name(file.path) for file in files):
        return False
    if find_named_stubs(inputs, mentions):
        return True
    calls = re.findall(r"(?<![\w.])([A-Za-z_]\w*)\([^()]*\)(?!!?:)", mentions.text, re.A)
    if size < MIN_EDITED_CHARS or not calls or any(name in file.text for name in calls for file in files):
        return False
    return not any(mentions.has_name(d.name) for f in files for d in list_definitions(f.path, f.text))


def _changes_most_lines(step: Step, inputs: Inputs, mentions: Mentions) -> bool:
    """Return True if a target changes its extension, or all are prose that the instructions do not quote."""
    if any(get_suffix(rename.source) != get_suffix(rename.destination) for rename in step.renames):
        return True
    files, quoted = inputs.originals.values(), (*mentions.quotations, *mentions.code_words)
    return all(is_prose(file.path) and not any(text in file.text for text in quoted) for file in files)


def build_reply_schema(form: ReplyFormat, step: Step) -> dict[str, Any] | None:
    text = {"type": "string"}
    path = {"type": "string", "enum": list(step.targets)}
    match form:
        case ReplyFormat.DOCUMENT:
            return step.output_schema
        case ReplyFormat.ENVELOPE:
            entry = build_object_schema(path=path, content=text)
            return build_object_schema(files={"type": "array", "items": entry}, notes=text)
        case ReplyFormat.EDITS:
            path_property = {"path": path} if len(step.targets) > 1 else {}
            entry = build_object_schema(**path_property, old=text, new=text)
            return build_object_schema(edits={"type": "array", "items": entry})
    return None
