"""Escaping, clipping and formatting of untrusted text for display."""

import re
from collections.abc import Sequence

# Control characters except tab and newline, bidirectional overrides, and lone surrogates.
_UNSAFE_CHARS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    return _UNSAFE_CHARS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def escape_surrogates(text: str) -> str:
    """Escape lone surrogates, which neither UTF-8 nor the stored JSON can represent."""
    return text.encode(errors="backslashreplace").decode()


def decode_utf8(data: bytes) -> str:
    """Decode `data`, dropping a BOM. The message of the ValueError is meant to follow a file name."""
    if b"\0" in data:
        raise ValueError("is UTF-16 or binary, not UTF-8 text")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"is not UTF-8 text (line {line})") from None


def to_one_line(text: str, max_chars: int = 200) -> str:
    line = escape_controls(" ".join(text[: 4 * max_chars].split()))
    return line if len(line) <= max_chars else line[: max_chars - 1] + "…"


def clip_middle(
    text: str, max_chars: int, marker: str = "\n[{count} characters left out]\n", head_fraction: float = 0.5
) -> str:
    """Keep `max_chars` from both ends of `text`, joined by `marker` formatted with the omitted `count`."""
    if len(text) <= max_chars:
        return text
    head_chars, tail_chars = int(max_chars * head_fraction), int(max_chars * (1 - head_fraction))
    count = len(text) - head_chars - tail_chars
    return text[:head_chars] + marker.format(count=count) + text[head_chars + count :]


def escape_invisible(text: str, max_chars: int) -> str:
    """Escape every non-printable character, including newlines, in the first `limit` characters."""
    result = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:max_chars])
    return result if len(text) <= max_chars else f"{result}..."


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_list(names: Sequence[str], max_items: int) -> str:
    suffix = f" and {len(names) - max_items:,} more" if len(names) > max_items else ""
    return ", ".join(names[:max_items]) + suffix


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.{1 if seconds < 10 else 0}f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours:
        return f"{hours} h {minutes} min" if minutes else f"{hours} h"
    return f"{seconds // 60:.0f} min {seconds % 60 // 1:.0f} s" if minutes < 10 else f"{minutes} min"
