"""Parses a reply in any format, regardless of the requested one, into content or edits per path."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from crew.step.reply.edits import Edit, has_edit_blocks, read_edit_blocks
from crew.step.reply.errors import ReplyError
from crew.step.reply.fences import Block, normalize_label, parse_path_label, split_blocks
from crew.step.reply.file_types import get_fence_language, is_prose, is_python
from crew.step.reply.unified_diff import is_diff, read_diff
from crew.syntax.errors import find_json_error, find_syntax_error
from crew.syntax.statements import list_definitions

UNCHANGED = "UNCHANGED"
_CLOSE_FENCE_ADVICE = "End it with the fence that began it."
_TERMINAL_LANGUAGES = ("bash", "sh", "shell", "console", "output", "text", "plaintext")
_UNCHANGED_LINE = re.compile(rf"^(.{{0,300}}?)\s{{0,3}}[*`(]{{0,3}}{UNCHANGED}[*`).]{{0,3}} *$", re.M)


@dataclass(frozen=True, slots=True)
class Answer:
    path: str
    content: str | Edit  # a text may be the word UNCHANGED


def extract_json_text(reply: str) -> str:
    """Return the JSON text of `reply`, without any surrounding fence."""
    if reply.lstrip().startswith(("{", "[", '"')):
        return reply.strip()
    blocks, _ = split_blocks(reply, ())
    return (blocks[0].text if len(blocks) == 1 else reply).strip()


def parse_json_reply(reply: str) -> Any:
    try:
        return json.loads(extract_json_text(reply), strict=False)
    except (ValueError, RecursionError):
        return None


def parse_reply(reply: str, targets: Sequence[str], expects_json: bool) -> list[Answer]:
    value = parse_json_reply(reply)
    # A JSON target may itself have a "files" key.
    if _is_envelope(value) and (
        expects_json
        or not any(get_fence_language(target) == "json" for target in targets)
        or all(entry.get("path") in targets for entry in value.get("files") or [{}])
    ):
        return list(_parse_envelope(value, targets))
    if expects_json and value is None and reply.lstrip().startswith("{"):
        raise ReplyError(f"the reply is not valid JSON: {find_json_error(reply)}")
    return list(_parse_text(reply, targets))


def _is_envelope(value: Any) -> bool:
    lists = [value[key] for key in ("files", "edits") if key in value] if isinstance(value, dict) else []
    return bool(lists) and all(isinstance(v, list) and all(isinstance(e, dict) for e in v) for v in lists)


def _parse_envelope(value: dict[str, Any], targets: Sequence[str]) -> Iterator[Answer]:
    def get_text(entry: dict[str, Any], key: str) -> str:
        field_value = entry.get(key, targets[0] if key == "path" and len(targets) == 1 else None)
        if not isinstance(field_value, str):
            raise ReplyError(f'an entry of the reply has no text under "{key}"', "It must be a JSON string.")
        return field_value.replace("\r\n", "\n")

    for entry in value.get("files", ()):
        yield Answer(normalize_label(get_text(entry, "path")), get_text(entry, "content"))
    for entry in value.get("edits", ()):
        path = normalize_label(get_text(entry, "path"))
        yield Answer(path, Edit(get_text(entry, "old"), get_text(entry, "new")))
    if "edits" in value and "files" not in value:
        edited = {normalize_label(get_text(entry, "path")) for entry in value["edits"]}
        yield from (Answer(path, UNCHANGED) for path in targets if path not in edited)


def _parse_text(reply: str, targets: Sequence[str]) -> Iterator[Answer]:
    blocks, tail = split_blocks(reply, targets)
    if not blocks and (bare := _parse_unfenced(reply, targets)):
        blocks, tail = [bare], ""
    only_target = targets[0] if len(targets) == 1 else None
    if not blocks and is_diff(only_target, reply):
        blocks = [Block(None, "", "diff", reply, "", closed=True)]
    diffs = [block for block in blocks if is_diff(block.path or only_target, block.text, block.language)]
    assigned = assign_blocks([block for block in blocks if block not in diffs], targets)
    # A diff beside the whole file only illustrates it.
    yield from _read_diffs(diffs, targets, {path for path, _ in assigned})
    for path, block in assigned:
        if not block.closed and get_fence_language(path) not in ("python", "json"):
            raise ReplyError(f"the fenced block of {path} is never closed", _CLOSE_FENCE_ADVICE)
        if has_edit_blocks(block.text) and block.text.lstrip().startswith("<<<<<"):
            yield from (Answer(path, edit) for edit in read_edit_blocks(path, block.text))
        else:
            yield Answer(path, block.text)
    for text in (*(block.lead for block in blocks), tail):
        yield from (Answer(path, UNCHANGED) for path in find_unchanged_paths(text, targets))


def _read_diffs(blocks: Sequence[Block], targets: Sequence[str], rewritten: set[str]) -> Iterator[Answer]:
    for block in blocks:
        if not block.closed:
            raise ReplyError("the fenced diff is never closed", _CLOSE_FENCE_ADVICE)
        for path, edit in read_diff(block.text, block.path or _infer_path(block, targets, None)):
            if normalize_label(path) not in rewritten:
                yield Answer(normalize_label(path), edit)


def find_unchanged_paths(text: str, targets: Sequence[str]) -> Iterator[str]:
    for match in _UNCHANGED_LINE.finditer(text):
        label = match[1].rstrip(" -") or text[: match.start()].rstrip().rpartition("\n")[2]
        if (path := parse_path_label(label, targets)) in targets:
            yield str(path)
        elif len(targets) == 1 and not label:
            yield targets[0]


def assign_blocks(blocks: Sequence[Block], targets: Sequence[str]) -> list[tuple[str, Block]]:
    """Pair each block with its path. An unlabelled block is ignored unless its target has no other block."""
    assigned: list[tuple[str, Block]] = []
    answered = {block.path for block in blocks}
    for block in blocks:
        path = block.path
        if path is None:
            path = _infer_path(block, targets, assigned[-1][0] if assigned else None)
            if path in answered and not has_edit_blocks(block.text):
                if is_prose(str(path)) and not block.language:
                    advice = "Fence the file with four backticks."
                    raise ReplyError(f"it is not clear where {path} ends", advice)
                continue
        if path is not None:
            assigned.append((path, block))
            answered.add(path)
    return assigned


def _infer_path(block: Block, targets: Sequence[str], previous: str | None) -> str | None:
    words = {word.strip("*`'\":,()").rstrip(".") for word in block.lead.split()}
    matches = [target for target in targets if target in words]
    if len(matches) != 1:
        matches = list(targets) if len(targets) == 1 else [previous] if previous and not matches else []
    is_terminal = block.language in _TERMINAL_LANGUAGES
    if not matches or (is_terminal and get_fence_language(matches[0]) in ("python", "json")):
        return None
    return matches[0]


def _parse_unfenced(reply: str, targets: Sequence[str]) -> Block | None:
    """Return `reply` as the block of the only target, if it parses as that file or as edits."""
    if len(targets) != 1:
        return None
    (path,) = targets
    first, _, rest = reply.lstrip("\n").partition("\n")
    text = rest if normalize_label(first) == path else reply
    is_json = get_fence_language(path) == "json" and text.lstrip().startswith(("{", "["))
    is_code = is_python(path) and list_definitions(path, text) and not find_syntax_error(path, text)
    if is_json or is_code or (has_edit_blocks(text) and text.lstrip().startswith("<<<<<")):
        return Block(path, "", "", text if text.endswith("\n") else text + "\n", "", closed=True)
    return None
