"""Adds a skill to steps of a plan file by text insertion, preserving the file's formatting."""

import codecs
import json
import re
import stat
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crew.atomic import write_atomically
from crew.errors import CrewError
from crew.plan.load import load_plan
from crew.plan.schema import PlanStep

_TOKEN_START = re.compile(r"[^\s,:]")
_DECODER = json.JSONDecoder()


@dataclass(frozen=True, slots=True)
class _Span:
    value: Any
    start: int
    end: int


def validate_attachment(plan_file: Path, name: str, step_ids: Collection[int], max_per_step: int) -> None:
    """Raise CrewError if a step in `step_ids` is missing or would exceed `max_per_step` skills."""
    for step in _load_steps(plan_file, step_ids):
        if step.id in step_ids and len({*step.skills, name}) > max_per_step:
            cause = f"Step {step.id} would have more skills than skills.max_per_step ({max_per_step})."
            raise CrewError(cause, "Remove a skill from the step, or raise that setting.")


def _load_steps(plan_file: Path, required_ids: Collection[int]) -> Sequence[PlanStep]:
    steps = load_plan(plan_file).plan.steps
    if missing := sorted(set(required_ids) - {step.id for step in steps}):
        raise CrewError(f"{plan_file} has no step {missing[0]}.", "Pass one of its step ids to --attach.")
    return steps


def attach_skill(plan_file: Path, name: str, step_ids: Collection[int]) -> None:
    ids = [step.id for step in _load_steps(plan_file, step_ids)]
    original = plan_file.read_bytes()
    text = original.decode("utf-8-sig")
    steps = _iter_items(text, _parse_members(text, text.index("{"))["steps"].start)
    chunks, copied_until = [], 0
    for step_id, step in zip(ids, steps, strict=True):
        if step_id in step_ids and name not in (step.value.get("skills") or ()):
            start, end, addition = _build_edit(text, step, json.dumps(name, ensure_ascii=False))
            chunks += [text[copied_until:start], addition]
            copied_until = end
    if chunks:
        bom = codecs.BOM_UTF8 if original.startswith(codecs.BOM_UTF8) else b""
        _replace_file(plan_file.resolve(), bom + "".join([*chunks, text[copied_until:]]).encode())


def _build_edit(text: str, step: _Span, quoted_name: str) -> tuple[int, int, str]:
    """Return the start and end of the range of `text` to replace, and its replacement."""
    members = _parse_members(text, step.start)
    skills = members.get("skills")
    if skills is None:
        end = max(member.end for member in members.values())
        return end, end, f',{_get_whitespace_after(text, step.start)}"skills": [{quoted_name}]'
    if not skills.value:
        return skills.start, skills.end, f"[{quoted_name}]"
    if isinstance(skills.value, str):
        return skills.start, skills.end, f"[{text[skills.start : skills.end]}, {quoted_name}]"
    *_, last = _iter_items(text, skills.start)
    return last.end, last.end, f",{_get_whitespace_after(text, skills.start)}{quoted_name}"


def _get_whitespace_after(text: str, bracket: int) -> str:
    return text[bracket + 1 : _find_next_token(text, bracket + 1)] or " "


def _parse_members(text: str, brace: int) -> dict[str, _Span]:
    spans = list(_iter_items(text, brace))
    return {key.value: value for key, value in zip(spans[::2], spans[1::2], strict=True)}


def _iter_items(text: str, bracket: int) -> Iterator[_Span]:
    """Yield the items of the valid JSON array at index `bracket`, or an object's keys and values in order."""
    start = _find_next_token(text, bracket + 1)
    while text[start] not in "]}":
        value, end = _DECODER.raw_decode(text, start)
        yield _Span(value, start, end)
        start = _find_next_token(text, end)


def _find_next_token(text: str, position: int) -> int:
    return next(_TOKEN_START.finditer(text, position)).start()


def _replace_file(file: Path, data: bytes) -> None:
    try:
        write_atomically(file, data, mode=stat.S_IMODE(file.stat().st_mode))
    except OSError as error:
        raise CrewError(f"{file} cannot be written: {error.strerror}.", "Check its permissions.") from None
