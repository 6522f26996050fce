"""Reads a unified diff in a reply as edits. Its line numbers are ignored, since models get them wrong."""

import re
from collections.abc import Iterator

from crew.step.reply.edits import Edit
from crew.step.reply.errors import FORMAT_ADVICE, ReplyError
from crew.syntax.languages import get_suffix
from crew.workspace.diff import split_lines

_DIFF_START = re.compile(
    r"\s*(?:diff --git |Index: .*\n=====|--- \S.*\n\+\+\+ \S|@@(?: .*)?\n[-+ ])"
    r"|\+[^\s\d+].*\n(?:\+.*\n)+\Z"
)
_FILE_HEADER = re.compile(r"^--- .*\n\+\+\+ (?:b/)?([^\t\n]+).*\n", re.M)
_METADATA = re.compile(r"^(?:diff --git |index \w+\.\.|Index: |={20,}|(?:new|deleted) file mode ).*\n", re.M)


def is_diff(path: str | None, text: str, fence_language: str = "") -> bool:
    """Return whether `text` is a diff of `path` and not its content."""
    if path and get_suffix(path) in (".diff", ".patch"):
        return False
    is_fenced_diff = fence_language in ("diff", "patch") and re.search("(?m)^[-+]", text)
    return bool(is_fenced_diff or _DIFF_START.match(text))


def read_diff(text: str, default_path: str | None) -> Iterator[tuple[str, Edit]]:
    """Yield the path and the edit of each hunk. `default_path` is for a diff with no file header."""
    preamble, *sections = _FILE_HEADER.split(_METADATA.sub("", text))
    for path, body in ((default_path, preamble), *zip(sections[::2], sections[1::2], strict=True)):
        for hunk in filter(str.strip, re.split(r"(?m)^@@.*\n", body)):
            if path in (None, "/dev/null"):
                raise ReplyError("the diff does not name a file to change", FORMAT_ADVICE)
            yield str(path).strip(), _read_hunk(hunk)


def _read_hunk(hunk: str) -> Edit:
    old_lines, new_lines = [], []
    for line in split_lines(hunk.rstrip("\n") + "\n"):
        marker, content = (" ", line) if line == "\n" else (line[0], line[1:])
        if marker not in " +-\\":
            raise ReplyError(f"the diff has a line with no marker: {line.strip()[:100]}", FORMAT_ADVICE)
        if marker in " -":
            old_lines.append(content)
        if marker in " +":
            new_lines.append(content)
    return Edit("".join(old_lines), "".join(new_lines), is_hunk=True)
