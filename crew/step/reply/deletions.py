"""Finds content of the original files that reappears nowhere in an attempt."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from crew.step.reply.file_types import is_prose
from crew.step.reply.line_diff import FileDiff, Hunk, Line, count_tokens, split_tokens, take_key
from crew.syntax.languages import get_grammar_name, get_suffix
from crew.syntax.literals import find_literals
from crew.syntax.statements import FILLER, Kind, list_definitions

MIN_TRUNCATED_TOKENS = 12  # lost from lines that are otherwise kept
TEXT_LOSS_RATIO = 4  # of lost to gained tokens; a translation stays below it
MIN_LOST_CODE_TOKENS = 2  # restructuring drops lines such as `else:`
MAX_MINOR_LINES = 5
NEARBY_LINES = 10
_CONFIG_SUFFIXES = (".json", ".jsonc", ".yml", ".yaml", ".toml", ".ini", ".cfg", ".properties", ".env")
_CONFIG_KEY = re.compile(r"\s*\"?([\w.@/-]+)\"? *[:=].*\w")
_TRAILING_COMMENT = re.compile(r"\S {1,40}(?:#|//) (\w+ \w+ \w.*)")  # a sentence, not a linter's marker


def find_deleted_lines(diffs: Sequence[FileDiff]) -> dict[str, list[list[Line]]]:
    """Return, by path and hunk, the original lines that were neither moved, reformatted nor replaced."""
    added_keys = Counter(line.key for diff in diffs for line in diff.added)
    removed_keys = Counter(line.key for diff in diffs for line in diff.removed)
    unused_added_keys = added_keys.copy()
    deleted_lines = {}
    for diff in diffs:
        deleted: set[Line] = set()
        rewritten_indexes: set[int] = set()
        for hunk in diff.hunks:
            removed = [line for line in hunk.removed if not take_key(unused_added_keys, line.key)]
            added = [line for line in hunk.added if not take_key(removed_keys, line.key)]
            if hunk.added:  # several copies may have been merged into one
                removed = [line for line in removed if line.key not in added_keys]
            elif not removed and _is_only_change_of_function(diff, hunk):
                removed = list(hunk.removed)  # a copy elsewhere does not keep this function working
            unmatched = _find_unmatched_lines(removed, count_tokens(added))
            rewritten_indexes.update(line.index for line in unmatched)
            deleted.update(_find_lost_lines(diff.path, removed, added, unmatched))
            deleted.update(_find_lost_keys(diff, unmatched), _find_lost_comments(diff, removed, added))
        deleted.update(_find_replaced_definitions(diff, diffs, rewritten_indexes))
        hunks = ([line for line in hunk.removed if line in deleted] for hunk in diff.hunks)
        deleted_lines[diff.path] = list(filter(None, hunks))
    return deleted_lines


def is_minor_deletion(diff: FileDiff, lines: Sequence[Line]) -> bool:
    """Return whether `lines`, of one hunk, are a few lines of code within or beside another change.

    Such deletions are usually intended, unlike those in otherwise unchanged code.
    """
    if not get_grammar_name(diff.path):
        return False
    if not (lines := _exclude_orphaned_definitions(diff, lines)):
        return True
    hunk = diff.find_hunk(lines[0].index)
    functions = {function for line in lines for function in diff.find_enclosing_functions(line.index)}
    if any(lines[0].index <= function.header for function in functions):
        return False
    if hunk.added:
        has_filler = any(FILLER.fullmatch(line.text.strip()) for line in hunk.added)
        return len(hunk.removed) - len(hunk.added) <= MAX_MINOR_LINES and not has_filler
    if len(lines) > 1:
        return False
    nearby_count = diff.count_hunks(hunk.old_index - NEARBY_LINES, hunk.old_index + NEARBY_LINES + 1)
    is_near_change = bool(functions) and nearby_count > 1
    return len(diff.hunks) == 1 or (is_near_change and not _is_only_change_of_function(diff, hunk))


def _exclude_orphaned_definitions(diff: FileDiff, lines: Sequence[Line]) -> list[Line]:
    """Omit from `lines` the definitions whose last use was replaced, as when a helper is inlined."""
    excluded = {
        index
        for line in lines
        if (definition := diff.old_definitions.get(line.index)) and definition.name not in diff.new_tokens
        if definition.name in diff.replaced_tokens and not diff.find_hunk(line.index).added
        for index in range(definition.comment_start, definition.end)
    }
    return [line for line in lines if line.index not in excluded]


def _is_only_change_of_function(diff: FileDiff, hunk: Hunk) -> bool:
    return any(
        function.header < hunk.old_index and diff.count_hunks(function.start, function.end + 1) == 1
        for function in diff.find_enclosing_functions(hunk.old_index)
    )


def _find_unmatched_lines(lines: Sequence[Line], tokens: Counter[str]) -> list[Line]:
    """Assign `tokens` to `lines`, best match first, and return the lines that get under half of their own."""
    line_counters = [(line, Counter(line.tokens)) for line in lines]
    line_counters.sort(key=lambda pair: -_count_shared(pair[1], tokens) / pair[1].total())
    unmatched = []
    for line, own_tokens in line_counters:
        if 2 * _count_shared(own_tokens, tokens) < own_tokens.total():
            unmatched.append(line)
        else:
            tokens.subtract(own_tokens)
    return unmatched


def _count_shared(own_tokens: Counter[str], tokens: Counter[str]) -> int:
    return sum(min(count, max(tokens[token], 0)) for token, count in own_tokens.items())


def _find_lost_lines(path: str, removed: list[Line], added: list[Line], unmatched: list[Line]) -> list[Line]:
    """Return the deleted lines of a hunk whose `added` lines are much smaller than its `removed` lines."""
    is_code = bool(get_grammar_name(path))
    if is_code:
        removed, added, unmatched = (
            [line for line in lines if not FILLER.fullmatch(line.text.strip())]
            for lines in (removed, added, unmatched)
        )
    if not added:
        return removed
    has_only_comments = is_code and all(line.text.lstrip().startswith(("# ", "//")) for line in added)
    if has_only_comments and (code := [line for line in removed if not line.is_comment]):
        return code
    old_tokens, new_tokens = count_tokens(removed), count_tokens(added)
    lost_count, gained_count = (old_tokens - new_tokens).total(), (new_tokens - old_tokens).total()
    if unmatched and len(removed) > len(added):
        replacement_count = count_tokens(_find_unmatched_lines(added, old_tokens)).total()
        if count_tokens(unmatched).total() >= 2 * replacement_count + MIN_LOST_CODE_TOKENS * is_code:
            return unmatched
    is_text_loss = not is_code and lost_count >= TEXT_LOSS_RATIO * (gained_count + 1)
    is_truncated = is_text_loss or lost_count >= 2 * gained_count + MIN_TRUNCATED_TOKENS
    return (unmatched or removed) if is_truncated else []


def _find_lost_keys(diff: FileDiff, unmatched: list[Line]) -> Iterator[Line]:
    """Yield the configuration entries that another has overwritten. A renamed key keeps its value."""
    for line in unmatched if get_suffix(diff.path) in _CONFIG_SUFFIXES else ():
        if (key := _CONFIG_KEY.match(line.text)) and not diff.new_tokens.issuperset(split_tokens(key[1])):
            yield line


def _find_lost_comments(diff: FileDiff, removed: list[Line], added: list[Line]) -> list[Line]:
    """Return the lines that lose their trailing comment in a hunk that adds no comment."""
    if is_prose(diff.path) or any(line.is_comment or re.search("#|//|/\\*", line.text) for line in added):
        return []
    return [
        line
        for line in removed
        if _TRAILING_COMMENT.search(line.text)
        if not get_grammar_name(diff.path)
        or any(span.is_comment for span in find_literals(diff.path, diff.before, line.index, line.index + 1))
    ]


def _find_replaced_definitions(
    diff: FileDiff, diffs: Sequence[FileDiff], rewritten_indexes: set[int]
) -> Iterator[Line]:
    """Yield the lines of each function or class that was removed and replaced by unrelated code."""
    removed_tokens = count_tokens(diff.removed).keys() - diff.new_tokens if rewritten_indexes else ()
    if not removed_tokens and not any(
        re.search("['\"]", diff.old_lines[index]) for index in rewritten_indexes
    ):
        return
    removed = {line.index: line for line in diff.removed}
    old = [stmt for header, stmt in diff.old_definitions.items() if header in removed]
    if old := [stmt for stmt in old if stmt.kind is not Kind.DECLARATION]:
        new_names = {stmt.name for other in diffs for stmt in list_definitions(other.path, other.after)}
        for definition in (stmt for stmt in old if stmt.name not in new_names):
            indexes = range(definition.header + 1, definition.end)
            line_count = sum(bool(re.search(r"\w", diff.old_lines[index])) for index in indexes)
            if 2 * len(rewritten_indexes.intersection(indexes)) > line_count:
                yield from (removed[index] for index in (definition.header, *indexes) if index in removed)
