"""Finds copying errors in the parts of a file that the model was not asked to change."""

import html
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache

from crew.step.reply.file_types import is_prose
from crew.step.reply.line_diff import FileDiff, Hunk, Line, split_tokens
from crew.step.reply.mentions import Mentions
from crew.syntax.languages import get_suffix
from crew.syntax.literals import Literal, find_literals
from crew.syntax.statements import Kind, Statement, list_definitions

# Separators, number padding and indentation are repeated on purpose.
_CHARACTER_RUN = re.compile(r"([^\s\d\-=*#/~_^+.─━═│fF])\1{9,}|(\S)\2{199,}")
# The markers of an edit or a diff, the replacement character, and UTF-8 that was decoded as Latin-1.
_ARTIFACT = re.compile(r"^(?:<{7} |>{7} |\*\*\* Begin Patch|@@ -(?=\d))|\ufffd|Ã[\x80-\xbf]|â€")


def find_garbled_lines(diff: FileDiff, mentions: Mentions) -> list[Line]:
    """Return the new lines that have an artifact, or are an original line escaped or with a prefix."""
    if get_suffix(diff.path) in (".diff", ".patch"):
        return []
    removed = {line.text for line in diff.removed}
    prefix = re.compile(r"^[-+]" if is_prose(diff.path) else r"^(?:[-+]|\d+[.)] )")
    may_have_examples = is_prose(diff.path) and "```" in diff.after
    is_known = cache(lambda artifact: artifact in diff.before or artifact in mentions.text)

    def is_garbled(text: str) -> bool:
        match = _ARTIFACT.search(text)
        if match and not is_known(match[0]) and not (may_have_examples and match[0].isascii()):
            return True
        unescaped = {html.unescape(text), *text.split("\\n"), prefix.sub("", text)}
        return not removed.isdisjoint(unescaped - {text})

    return [line for line in diff.added if is_garbled(line.text)]


def find_character_runs(diff: FileDiff, mentions: Mentions) -> list[Line]:
    """Return the new lines with a long run of one character, unless the original or `mentions` has it."""
    known_text = diff.before + mentions.text
    return [
        Line(index, text)
        for index, text in enumerate(diff.new_lines if _CHARACTER_RUN.search(diff.after) else ())
        if any(run[0][: 10 if run[1] else 200] not in known_text for run in _CHARACTER_RUN.finditer(text))
    ]


def find_changed_literals(diff: FileDiff, mentions: Mentions) -> Iterator[Line]:
    """Yield the original lines whose comment or string changed outside the definitions that `mentions` has.

    Yields nothing if `mentions` has no definition of the file, since the task may then concern any.
    """
    hunks = [hunk for hunk in diff.hunks if hunk.removed and hunk.added]
    hunks = [hunk for hunk in hunks if not _is_mentioned_change(hunk, mentions)]
    if not hunks:
        return
    definitions = list_definitions(diff.path, diff.before)
    stmts = [stmt for stmt in definitions if mentions.has_name(stmt.name)]
    # A word such as "run" may match by chance, so a named definition must also have changed.
    if not any(d.kind is not Kind.CONTAINER and diff.count_hunks(d.start, d.end + 1) for d in stmts):
        return
    # A rename names a definition, but gives no reason to change the rest of it.
    new_words = {token for line in diff.added for token in line.tokens} - {*split_tokens(diff.before)}
    stmts = [stmt for stmt in stmts if stmt.name in diff.new_tokens or mentions.words.isdisjoint(new_words)]
    named_indexes = {i for stmt in _drop_outer_containers(stmts) for i in range(stmt.comment_start, stmt.end)}
    for hunk in hunks:
        if lines := [line for line in hunk.removed if line.index not in named_indexes]:
            yield from _find_lost_literals(diff, lines, hunk, mentions)


def _drop_outer_containers(stmts: list[Statement]) -> list[Statement]:
    """Omit each class that is named with one of its members, since it only qualifies that member."""
    owners = {name for stmt in stmts for name in stmt.owner.split(".")}
    return [stmt for stmt in stmts if stmt.kind is not Kind.CONTAINER or stmt.name not in owners]


def _is_mentioned_change(hunk: Hunk, mentions: Mentions) -> bool:
    old, new = ({token for line in lines for token in line.tokens} for lines in (hunk.removed, hunk.added))
    return bool(old ^ new) and (old ^ new) <= mentions.words


def _find_lost_literals(diff: FileDiff, lines: list[Line], hunk: Hunk, mentions: Mentions) -> Iterator[Line]:
    literals = find_literals(diff.path, diff.before, lines[0].index, lines[-1].index + 1)
    literals.sort(key=lambda span: span.end)
    added_text = _normalize_literal("".join(line.text for line in hunk.added), mentions)
    for line in lines:
        for literal in literals[bisect_right(literals, (line.index, 0), key=lambda span: span.end) :]:
            if literal.start[0] > line.index:
                break
            if _normalize_literal(_slice_literal(literal, line), mentions) not in added_text:
                yield line
                break


def _slice_literal(literal: Literal, line: Line) -> str:
    start = literal.start[1] if literal.start[0] == line.index else 0
    end = literal.end[1] if literal.end[0] == line.index else None
    return line.text.encode(errors="replace")[start:end].decode(errors="ignore")


def _normalize_literal(text: str, mentions: Mentions) -> str:
    """Drop what reformatting or a rename changes: spacing, quotes, comment marks and named words."""
    text = re.sub(r"\w+", lambda word: "" if word[0] in mentions.words else word[0], text)
    return re.sub(r"""[\s"'`#/*\\]""", "", text)
