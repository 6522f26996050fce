"""Decides which deleted lines the instructions name, and which are imports that nothing uses."""

import re
from collections.abc import Iterator, Sequence

from crew.step.reply.file_types import is_prose
from crew.step.reply.line_diff import FileDiff, Line, split_tokens
from crew.step.reply.mentions import Mentions
from crew.syntax.statements import Kind, list_definitions, list_statements, walk_statements

MIN_QUOTED_CHARS = 12  # a shorter line is in a sentence by chance
# Words that are keywords in code and ordinary words in English.
_KEYWORDS = """and as assert await break case catch class const continue def default del do else end except
export false final finally fn for from func function if import in is it let match new not of or pass private
pub public raise return self static test this throw true try type use using var void when while with yield"""
_HEADING = re.compile(r"(#{1,6}|={1,6}) +(.+)")
_IMPORTED_NAME = re.compile(r"\b(\w+)[\"'`]?\s*(?=[,;)}]|from\b|=|$)")


def find_named_indexes(diff: FileDiff, deleted: Sequence[Line], mentions: Mentions) -> set[int]:
    """Return the indexes of the original lines whose deletion `mentions` covers."""
    indexes = {line.index for line in deleted if _is_quoted(line, mentions)}
    if is_prose(diff.path):
        indexes.update(_find_named_sections(diff, deleted, mentions))
        codes = {word for word in mentions.code_words if word not in diff.new_tokens}
        return indexes.union(line.index for line in deleted if _is_list_item(line) and codes & {*line.tokens})
    deleted_indexes = {line.index for line in diff.removed}
    definitions = list_definitions(diff.path, diff.before)
    for definition in definitions:
        is_gone = definition.header in deleted_indexes and not _is_in_use(definition.name, diff)
        if is_gone and mentions.has_name(definition.name):
            indexes.update(range(definition.comment_start, definition.end))
    defined_names = {definition.name for definition in definitions}
    for statement in _group_statements(deleted):
        if statement[0].index in diff.old_definitions:
            continue  # only its own name covers a definition
        subjects = _list_subjects(statement[0]) - defined_names
        is_last_use = any(mentions.has_name(name) and name not in diff.new_tokens for name in subjects)
        is_isolated = deleted_indexes.isdisjoint((statement[0].index - 1, statement[0].index + 1))
        if is_last_use or (len(statement) == 1 and is_isolated and subjects & mentions.code_words):
            indexes.update(line.index for line in statement)
    return indexes


def find_unused_import_indexes(diff: FileDiff, deleted: Sequence[Line]) -> set[int]:
    """Return the indexes of the deleted import lines whose names the new version does not use."""
    if diff.path.endswith("__init__.py"):  # its imports are its interface
        return set()
    import_indexes = {
        index
        for stmt in walk_statements(list_statements(diff.path, diff.before))
        if stmt.kind is Kind.IMPORT
        if not re.match(r"pub |import ['\"]|#|require|using |from __future__", stmt.text)
        for index in range(stmt.start, stmt.end)
    }
    return {
        line.index
        for line in deleted
        if line.index in import_indexes
        and not re.search(r'noqa|\*|^\s*(?:import )?_ "', line.text)
        and not any(_is_in_use(name, diff) for name in _IMPORTED_NAME.findall(line.text))
    }


def _is_in_use(name: str, diff: FileDiff) -> bool:
    return name in diff.new_tokens if split_tokens(name) == [name] else name in diff.after


def _is_quoted(line: Line, mentions: Mentions) -> bool:
    content = line.text.strip().strip("#/*-;,. ")
    if len(content) >= MIN_QUOTED_CHARS and content in mentions.text:
        return True
    return any(2 * len(quote) >= len(content) and quote in line.text for quote in mentions.quotations)


def _is_list_item(line: Line) -> bool:
    return bool(re.match(r"\s*(?:[-*+|]|\d+\.) |\S+$", line.text))


def _find_named_sections(diff: FileDiff, deleted: Sequence[Line], mentions: Mentions) -> Iterator[int]:
    """Yield the lines under a deleted heading that `mentions` has, up to the next heading of its level."""
    named_level, end = 0, 0
    for line in deleted:
        if any(re.search(r"\w", text) for text in diff.old_lines[end : line.index]):
            named_level = 0
        end = line.index + 1
        level, title = _read_heading(diff.old_lines, line.index)
        if level and not 0 < named_level < level:
            named_level = level if mentions.has_name(title) or mentions.has_name(title.lower()) else 0
        if named_level:
            yield line.index


def _read_heading(lines: list[str], index: int) -> tuple[int, str]:
    if heading := _HEADING.fullmatch(lines[index]):
        return len(heading[1]), heading[2].rstrip(" #").strip("`*")
    underline = re.fullmatch(r"([=~^-])\1{2,}", "".join(lines[index + 1 : index + 2]))
    return "=-~^".index(underline[1]) + 1 if underline else 0, lines[index].strip()


def _group_statements(lines: Sequence[Line]) -> list[list[Line]]:
    """Group each line with the more deeply indented lines, or a TOML table's keys, that follow it."""
    groups: list[list[Line]] = []
    for line in lines:
        is_adjacent = groups and line.index - groups[-1][-1].index <= 3
        is_table_key = is_adjacent and groups[-1][0].text.startswith("[") and not line.text.startswith("[")
        if is_table_key or (is_adjacent and line.indent > groups[-1][0].indent):
            groups[-1].append(line)
        else:
            groups.append([line])
    return groups


def _list_subjects(line: Line) -> set[str]:
    """Return the names that `line` calls, assigns or declares: those before its arguments or value."""
    if line.is_comment:
        return {token for token in line.tokens[:1] if token.isupper()}  # a tag such as TODO
    tokens = split_tokens(re.split(r"[(=,]|: ", line.text, maxsplit=1)[0])[:4]
    return {token for token in tokens if len(token) > 1 and token.isidentifier()} - set(_KEYWORDS.split())
