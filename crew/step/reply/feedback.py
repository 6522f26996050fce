"""Summarizes check output for the prompt of a retry or an audit."""

import re

from crew.text import clip_middle

_ERROR_LINE = re.compile(r"^E  |^FAILED|\bassert|error\b|\bexpected\b|\bpanic", re.I)
_NOISE = re.compile(r"[\s^~=_-]*|Traceback \(most recent call last\):")
_COLOR_CODE = re.compile(r"\x1b\[[0-9;]*m")
LINE_CHARS = 300
INLINE_CLIP_MARKER = " [{count} characters left out] "


def summarize_output(output: str, max_chars: int = 1200, *, fill: bool = True) -> str:
    """Keep the last two lines and the error lines, up to `limit` characters. `fill` adds other late lines."""
    lines = _COLOR_CODE.sub("", output).split("\n")
    lines = [clip_middle(line, LINE_CHARS, INLINE_CLIP_MARKER) for line in lines]
    lines = [line for line in lines if not _NOISE.fullmatch(line)]
    backwards = range(len(lines) - 1, -1, -1)
    error_indexes = [index for index, line in enumerate(lines) if _ERROR_LINE.search(line)]
    kept_indexes: set[int] = set()
    for index in (*backwards[:2], *error_indexes, *(backwards if fill or not error_indexes else ())):
        if index not in kept_indexes and len(lines[index]) < max_chars:
            kept_indexes.add(index)
            max_chars -= len(lines[index]) + 1
    return "\n".join(lines[index] for index in sorted(kept_indexes))
