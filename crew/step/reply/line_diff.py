"""Compares two versions of a file by their significant lines, ignoring blank lines, brackets and spacing."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import TypeVar

from crew.step.reply.file_types import is_prose
from crew.syntax.statements import Kind, Statement, list_definitions
from crew.workspace.diff import diff_sequences

# Scripts without spaces are cut into pairs of characters, about the length of their words.
_UNSPACED_CHARS = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[{_UNSPACED_CHARS}]{{1,2}}|[^\W{_UNSPACED_CHARS}]+")
_WORD_CHARACTER = re.compile(r"\w")
_Key = TypeVar("_Key")
_get_old_index = attrgetter("old_index")
_COMMENT_START = ("#", "//", "/*", "* ", "<!--", "-- ", '"""', "'''")


@dataclass(frozen=True, slots=True)
class Line:
    index: int
    text: str

    @property
    def key(self) -> str:
        return "".join(self.text.split())

    @property
    def indent(self) -> int:
        return len(self.text) - len(self.text.lstrip())

    @property
    def tokens(self) -> list[str]:
        return split_tokens(self.text)

    @property
    def is_comment(self) -> bool:
        return self.text.lstrip().startswith(_COMMENT_START)


@dataclass(frozen=True, slots=True)
class Hunk:
    old_index: int  # of the first removed line; for an insertion, of the line after it
    removed: tuple[Line, ...]
    added: tuple[Line, ...]


@dataclass(frozen=True)
class FileDiff:
    """`before` is empty for a new file."""

    path: str
    before: str
    after: str

    @cached_property
    def old_lines(self) -> list[str]:
        return self.before.split("\n")

    @cached_property
    def new_lines(self) -> list[str]:
        return self.after.split("\n")

    @cached_property
    def hunks(self) -> list[Hunk]:
        old, new = _index_significant_lines(self.old_lines), _index_significant_lines(self.new_lines)
        old_indexes, new_indexes = [*old, len(self.old_lines)], list(new)
        return [
            Hunk(
                old_indexes[old_start],
                tuple(Line(index, self.old_lines[index]) for index in old_indexes[old_start:old_end]),
                tuple(Line(index, self.new_lines[index]) for index in new_indexes[new_start:new_end]),
            )
            for old_start, old_end, new_start, new_end in diff_sequences([*old.values()], [*new.values()])
        ]

    @cached_property
    def removed(self) -> list[Line]:
        return [line for hunk in self.hunks for line in hunk.removed]

    @cached_property
    def added(self) -> list[Line]:
        return [line for hunk in self.hunks for line in hunk.added]

    @cached_property
    def new_tokens(self) -> frozenset[str]:
        """The tokens of the new version, outside comment lines unless the file is prose."""
        code = (line for line in self.new_lines if not line.lstrip().startswith(_COMMENT_START))
        return frozenset(split_tokens(self.after if is_prose(self.path) else "\n".join(code)))

    @cached_property
    def replaced_tokens(self) -> frozenset[str]:
        """The tokens of the removed lines for which a hunk adds others."""
        return frozenset(count_tokens(line for hunk in self.hunks if hunk.added for line in hunk.removed))

    @cached_property
    def old_definitions(self) -> dict[int, Statement]:
        """The original's definitions, by the index of their header line."""
        return {stmt.header: stmt for stmt in list_definitions(self.path, self.before)}

    @cached_property
    def _old_functions(self) -> list[Statement]:
        return [stmt for stmt in self.old_definitions.values() if stmt.kind is Kind.FUNCTION]

    def find_enclosing_functions(self, index: int) -> list[Statement]:
        """Return the function of the original that has the line `index`, as a list of one or none."""
        position = bisect_right(self._old_functions, index, key=lambda function: function.start)
        return [stmt for stmt in self._old_functions[max(position - 1, 0) : position] if index < stmt.end]

    def find_hunk(self, index: int) -> Hunk:
        """Return the hunk that removes the original's line `index`."""
        return self.hunks[bisect_right(self.hunks, index, key=_get_old_index) - 1]

    def count_hunks(self, start: int, end: int) -> int:
        """Return the number of hunks that begin in the original's lines from `start` up to `end`."""
        first_index = bisect_left(self.hunks, start, key=_get_old_index)
        return bisect_left(self.hunks, end, key=_get_old_index) - first_index


def take_key(keys: Counter[_Key], key: _Key) -> bool:
    """Decrement the count of `key`, and return whether there was one to take."""
    keys[key] -= 1
    return keys[key] >= 0


def split_tokens(text: str) -> list[str]:
    """Return the words and numbers of `text`."""
    return _TOKEN.findall(text)


def count_tokens(lines: Iterable[Line]) -> Counter[str]:
    return Counter(split_tokens("\n".join(line.text for line in lines)))


def _index_significant_lines(lines: list[str]) -> dict[int, str]:
    has_word = _WORD_CHARACTER.search
    return {index: "".join(line.split()) for index, line in enumerate(lines) if has_word(line)}
