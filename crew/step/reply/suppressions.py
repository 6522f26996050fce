"""Finds new markers that silence a linter, a type checker, coverage or a test."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from crew.step.reply.file_types import is_prose, is_test_file
from crew.step.reply.line_diff import FileDiff, Line, take_key
from crew.step.reply.mentions import Mentions
from crew.syntax.languages import get_suffix
from crew.syntax.literals import find_literals
from crew.syntax.statements import list_definitions

MIN_OTHER_LINES = 2
_DATA_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".diff", ".patch")
_DIRECTIVE = (
    r"(?i:\bnoqa\b|\bnolint\w*)|\b(?:nosec|nosemgrep|NOSONAR|NOPMD|CHECKSTYLE:OFF|cppcheck-suppress)\b|:nocov:"
    r"|\b(?:type|pyright|pyre|pytype|ty|mypy|lint|ruff)[:-] {0,4}(?:ignore|fixme|disable)[\w-]*"
    r"|\bpyright: ?\w+ ?= ?(?:false|none)|\beslint [\w@/-]+: ?['\"]?(?:off|0)\b|\bfmt: ?(?:off|skip)\b"
    r"|\b(?:pylint|rubocop|shellcheck|yamllint|swiftlint|isort|hadolint|jshint|node:coverage):? ?"
    r"(?:disable|todo|ignore|skip[\w-]*)|\b(?:biome|deno-lint|prettier)-ignore"
    r"|@ts-(?:ignore|nocheck|expect-error)|\b(?:es|ts|style|ox|markdown)lint[-:]disable|\$Flow(?:FixMe|Ignore)"
    r"|pragma:? (?:no ?(?:cover|branch)|warning[ (]+disable|\w+ diagnostic ignored)|#nullable disable"
    r"|\b(?:istanbul|[cv]8) ignore|@SuppressWarnings|\bSuppressMessage|\bno_type_check\b|\bGTEST_SKIP\b"
    r"|\b(?:xfail|skipif|importorskip|expectedFailure|skipIf|skipUnless|[sS]kipTest)\b"
    r"|(?<![\w.])x(?:it|test|describe)(?=[( ]+['\"`])"
)
_RULES = r"(?:-next-line|-line)?[:=(\[ ]{1,2}(?:[\"']?[A-Za-z@][\w@/-]*[\"']?(?:, ?| (?=[A-Z]+\d))?)*"
_MARKER = re.compile(
    rf"(?P<directive>{_DIRECTIVE})(?P<codes>{_RULES})?"
    r"|(?:\b(?:pytest|mark|unittest|it|test|describe|suite)\.(?:concurrent\.)?|@(?:org\.[\w.]+\.)?(?=[A-Z])"
    r"|#!?\[(?:cfg_attr\(.{1,80}?, ?)?)"
    r"(?P<word>skip|only|todo|fixme|runIf|fails|failing|[iI]gnore|Disabled|(?:allow|(?<=\[)expect)(?=\())\b"
    # Outside a test file, these are ordinary code.
    r"|(?P<test_word>(?:(?<=\b[tb]\.)|(?<=\bthis\.)|(?<=\bcontext\.)|(?<=\bAssert\.))(?:[sS]kip|Ignore)(?=(?:f|Now)?\()"
    r"|(?<=@)skip(?=\()|(?<=  )(?:skip|pending)(?=$| ['\"])|\bskip(?=: true(?: ?\},| do))|\bSkip(?= = \")"
    r"|(?:(?<=\[)|(?<=, ))Ignore(?=[(\]])|(?<![\w.])f(?:it|describe)(?=[( ]+['\"`])|\bDISABLED(?=_\w+\))"
    r"|(?<=@Test\()enabled(?= ?= ?false)|\bassume(?:True|False)\b|(?<=go:build )ignore\b)"
)
_SKIP_NAME = re.compile(r"(?i)\w*skip\w*|x\w+|expectedFailure|todo|fails|failing|ignore|disabled")


@dataclass(frozen=True, slots=True)
class Suppression:
    path: str
    line: Line
    is_named: bool
    is_plausible: bool  # in an existing file, as part of a larger change or with its stem in the instructions


def find_new_suppressions(diffs: Sequence[FileDiff], mentions: Mentions) -> Iterator[Suppression]:
    """Yield the markers that `diffs` add, less those that they remove elsewhere."""
    diffs = [d for d in diffs if get_suffix(d.path) not in _DATA_SUFFIXES]
    added = [(diff, *marker) for diff in diffs for marker in _find_markers(diff.path, diff.after, diff.added)]
    if not added:
        return
    removed = Counter(
        key
        for diff in diffs
        for _, match in _find_markers(diff.path, diff.before, diff.removed)
        for key in _list_keys(match)
    )
    marker_counts = Counter(diff.path for diff, _, _ in added)
    for diff, line, match in added:
        if [key for key in _list_keys(match) if not _replaces_removed_marker(removed, key)]:
            is_named = _is_named(diff, line, match, mentions)
            other_count = len(diff.added) - marker_counts[diff.path]
            is_plausible = other_count >= MIN_OTHER_LINES or _has_stem(_get_marker(match), mentions)
            yield Suppression(diff.path, line, is_named, bool(diff.before) and is_plausible)


@lru_cache(maxsize=8)  # called for each skipped test
def count_skip_markers(text: str) -> int:
    """Count the markers in `text` that skip a test or expect it to fail."""
    markers = (_get_marker(match) for line in text.split("\n") for match in _MARKER.finditer(line))
    return sum(bool(_SKIP_NAME.fullmatch(marker)) for marker in markers)


def _find_markers(path: str, text: str, lines: Sequence[Line]) -> Iterator[tuple[Line, re.Match[str]]]:
    """Yield the markers on `lines`, except those inside a string literal or in prose."""
    is_document = get_suffix(path) and (is_prose(path) or path.endswith(".html"))
    for line in lines:
        if is_document and not line.text.startswith("<!--"):
            continue
        matches = [m for m in _MARKER.finditer(line.text) if not m["test_word"] or is_test_file(path)]
        literals = find_literals(path, text, line.index, line.index + 1) if matches else []
        for match in matches:
            point = (line.index, len(line.text[: match.start()].encode(errors="replace")))
            if not any(not span.is_comment and span.start <= point < span.end for span in literals):
                yield line, match


def _get_marker(match: re.Match[str]) -> str:
    return match["directive"] or match["word"] or match["test_word"]


def _list_keys(match: re.Match[str]) -> list[tuple[str, str]]:
    """Return a key for each rule that the marker silences. An empty rule stands for all."""
    codes = match["codes"] or ""
    rules = re.findall(r"[A-Za-z@][\w@/-]*", re.sub("^-(?:next-)?line", "", codes))
    has_rules = codes[:1] != " " or "lint" in _get_marker(match)
    return [(_get_marker(match), rule) for rule in (has_rules and rules) or [""]]


def _replaces_removed_marker(removed: Counter[tuple[str, str]], key: tuple[str, str]) -> bool:
    """Narrowing a marker from all rules to one is no new suppression."""
    return take_key(removed, key) or (bool(key[1]) and removed[key[0], ""] > 0)


def _is_named(diff: FileDiff, line: Line, match: re.Match[str], mentions: Mentions) -> bool:
    marker = _get_marker(match).lower()
    is_word = marker in map(str.lower, mentions.words)
    if match["directive"] and not marker.startswith("skip"):
        is_spelled_out = len(marker) > 5 and _strip_punctuation(marker) in _strip_punctuation(mentions.text)
        return is_word or is_spelled_out
    # "skip" and "ignore" are also ordinary words: they count only as code, or with the test's name.
    is_compound = marker.startswith("skip") and marker != "skip"
    if marker in map(str.lower, mentions.code_words) or (is_word and is_compound):
        return True
    tests = list_definitions(diff.path, diff.after) if is_test_file(diff.path) else ()
    return _has_stem(marker, mentions) and any(
        test.start <= line.index < test.end and mentions.has_name(test.name) for test in tests
    )


def _has_stem(marker: str, mentions: Mentions) -> bool:
    """Return whether `mentions` has the word that `marker` begins with, as "skip" is for `skipif`."""
    name = marker.lower().lstrip("@")
    return any(len(word) > 3 and name.startswith(word.lower()) for word in mentions.words)


def _strip_punctuation(text: str) -> str:
    return re.sub(r"\W", "", text.lower())
