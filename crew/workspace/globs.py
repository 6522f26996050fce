"""The plan's globs: `*`, `?`, `**`, `[a-z]` and `{a,b}`, with backslash escapes.

Unlike in wcmatch and the standard library, `[id]` also matches itself, as in a route's directory name.
"""

import re
from collections.abc import Callable
from functools import lru_cache

_TOKEN = re.compile(r"\\.|\*+|\?|\[[^\]/\\]+\]|\{[^{}/,]*(?:,[^{}/,]*)+\}|.", re.DOTALL)
_WILDCARD = re.compile(r"^!|[*?]|\{[^{}/,]*,[^{}/]*\}|\[[!^]?(?:\w-\w)+\]")
_LITERAL_PREFIX = re.compile(r"(?:\\.|[^*?\[{\\])*", re.DOTALL)
_SPECIAL_CHARS = re.compile(r"[*?\[\]{},\\!]")
_ESCAPE_SEQUENCE = re.compile(r"\\(.)", re.DOTALL)


def is_glob(text: str) -> bool:
    """Return whether `text` is a glob and not a literal path, such as `pages/[id].tsx`."""
    return _WILDCARD.search(text) is not None


def escape_glob(name: str) -> str:
    return _SPECIAL_CHARS.sub(r"\\\g<0>", name)


def get_literal_prefix(pattern: str) -> str:
    """Return the prefix that all matches of `pattern` share."""
    start = _LITERAL_PREFIX.match(pattern)
    return _ESCAPE_SEQUENCE.sub(r"\1", start[0]) if start else ""


@lru_cache(maxsize=1024)
def compile_glob(pattern: str, *, hidden: bool = False) -> Callable[[str], bool]:
    """Return a predicate for paths. Wildcards skip names that start with a dot, unless `hidden` is set."""
    visible = "" if hidden else r"(?!\.)"
    segments = [segment for segment in pattern.split("/") if segment not in ("", ".")]
    if segments[-1:] == ["**"]:
        segments.append("*")
    fragments: list[str] = []
    for segment in segments:
        if segment != "**":
            fragments.append((visible if segment[0] in "*?[" else "") + _translate_segment(segment) + "/")
        elif fragments[-1:] != [any_directories := f"(?:{visible}[^/]+/)*"]:
            fragments.append(any_directories)
    match = re.compile("".join(fragments), re.DOTALL).fullmatch
    return lambda path: match(path + "/") is not None


def _translate_segment(segment: str) -> str:
    runs = [""]  # the regular expressions between the stars
    for token in _TOKEN.findall(segment):
        if token[0] == "*":
            runs.append("")
        else:
            runs[-1] += _translate_token(token)
    if len(runs) == 1:
        return runs[0]
    # Atomic groups prevent exponential backtracking in a pattern with many stars.
    return runs[0] + "".join(f"(?>[^/]*?{run})" for run in runs[1:-1]) + "[^/]*" + runs[-1]


def _translate_token(token: str) -> str:
    if token == "?":
        return "[^/]"
    if len(token) == 1 or token[0] == "\\":
        return re.escape(token[-1])
    if token[0] == "{":
        return f"(?:{'|'.join(map(_translate_segment, sorted(token[1:-1].split(','), key=len)))})"
    negated = token[1] in "!^"
    members = "".join(
        f"{re.escape(low)}-{re.escape(high or low)}"
        for low, high in re.findall(r"(.)(?:-(.))?", token[1 + negated : -1], re.DOTALL)
        if low <= (high or low)
    )
    if not members:
        return re.escape(token)
    return f"(?:{re.escape(token)}|(?!/)[{'^' * negated}{members}])"
