"""Finds the fenced blocks of a reply, and the file that each one names."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from crew.step.reply.file_types import get_fence_language, is_prose
from crew.workspace.diff import split_lines

_FENCE = re.compile(r"( {0,3})(`{3,}(?!`)|~{3,}(?!~))([^`]*)")
_LABEL = re.compile(r"^(?:#+|\d+\.|[-*>]|//)\s+|^(?:file ?name|file ?path|file|path|target)\s*:", re.I)
_PATH = re.compile(r"[\w./\\~@+-]*(?:\.[A-Za-z]\w{0,9}|/[\w-]+)")


@dataclass(frozen=True, slots=True)
class Block:
    path: str | None  # from its label; not necessarily a target
    lead: str  # the text between the previous block and this one
    language: str
    text: str
    fence: str
    closed: bool


def format_fenced(text: str, language: str = "") -> str:
    """Wrap `text` in a fence longer than any backtick run inside it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    end = "\n" if text and not text.endswith("\n") else ""
    return f"{fence}{language}\n{text}{end}{fence}"


FENCE_HELPERS = {"format_fenced": format_fenced, "language": get_fence_language}  # for prompt templates


def normalize_label(name: str) -> str:
    return posixpath.normpath(name.strip().replace("\\", "/"))


def parse_path_label(line: str, targets: Sequence[str]) -> str | None:
    """Return the path in `line`, if the line holds only a path and Markdown decoration."""
    name = line.strip()
    for _ in range(4):
        if normalize_label(name) in targets:
            return normalize_label(name)
        name = _LABEL.sub("", name).strip(" *`'\":")
    return normalize_label(name) if len(name) < 300 and _PATH.fullmatch(name) else None


def split_blocks(reply: str, targets: Sequence[str]) -> tuple[list[Block], str]:
    """Return the fenced blocks of `reply`, and the text after the last one."""
    lines = split_lines(reply)
    blocks: list[Block] = []
    start = index = 0
    while index < len(lines):
        if not (opening := _FENCE.fullmatch(lines[index].rstrip())):
            index += 1
            continue
        indent, fence, info = opening.groups()
        lead = "".join(lines[start:index])
        path = _find_label(lead, info, targets)
        prose = is_prose(path) if path else len(targets) == 1 and is_prose(targets[0])
        end = _find_closing_fence(lines, index + 1, opening, targets, prose)
        body = [line.removeprefix(indent) for line in lines[index + 1 : end]]
        if path is None and body and (first := parse_path_label(body[0], targets)) in targets:
            path = first
            if normalize_label(body[0]) == first:  # a label, whereas a comment is content
                del body[0]
        language = re.split(r"[\s:]", info.strip().lower())[0]
        blocks.append(Block(path, lead, language, "".join(body), fence, closed=end < len(lines)))
        start = index = end + 1
    return blocks, "".join(lines[start:])


def _find_label(lead: str, info: str, targets: Sequence[str]) -> str | None:
    for word in (info, *re.split(r"[\s:=]+", info)):
        if (path := parse_path_label(word, targets)) in targets:
            return path
    return parse_path_label(lead.rstrip().rpartition("\n")[2], targets)


def _find_closing_fence(
    lines: list[str], start: int, opening: re.Match[str], targets: Sequence[str], prose: bool
) -> int:
    """Return the index of the closing fence. Unlike CommonMark, allow nested fences of equal length."""
    nested = False
    for index, info in _iter_fences(lines, start, opening):
        if nested:
            nested = bool(info)
        elif info or (prose and _opens_example(lines, index, opening, targets)):
            nested = True
        else:
            return index
    return len(lines)


def _iter_fences(lines: list[str], start: int, opening: re.Match[str]) -> Iterator[tuple[int, str]]:
    for index in range(start, len(lines)):
        match = _FENCE.fullmatch(lines[index].rstrip())
        if match and match[2].startswith(opening[2]) and len(match[1]) <= len(opening[1]):
            yield index, match[3].strip()


def _opens_example(lines: list[str], index: int, opening: re.Match[str], targets: Sequence[str]) -> bool:
    """Return whether the bare fence at `index` opens an inner block: it has a lead-in and a closing fence."""
    before = lines[index - 1].strip()
    if len(opening[2]) > 3 or (before and not before.endswith(":") and not before.startswith("#")):
        return False
    closing_index, info = next(_iter_fences(lines, index + 1, opening), (None, ""))
    if closing_index is None or info or not lines[index + 1].strip():
        return False
    return _find_label("".join(lines[index + 1 : closing_index]), "", targets) not in targets
