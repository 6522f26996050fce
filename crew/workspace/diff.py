"""Line diffs, and their unified format as `git apply` reads it."""

import io
from collections.abc import Iterator, Sequence

ChangedRange = tuple[int, int, int, int]  # start and end in the old sequence, then in the new


def split_lines(text: str) -> list[str]:
    """Split `text` at LF only, keeping the terminators. str.splitlines also splits at FF and U+2028."""
    return io.StringIO(text, newline="\n").readlines()


def match_sequences(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Return the index in `old` and the index in `new` of each unchanged element, in order."""
    from rapidfuzz.distance import Levenshtein

    # Without the lines that only one side has, the edit distance is small, and the banded
    # algorithm takes time in proportion to the length. difflib is quadratic on similar lines.
    ids = {line: number for number, line in enumerate(set(old).intersection(new))}
    old_indexes = [index for index, line in enumerate(old) if line in ids]
    new_indexes = [index for index, line in enumerate(new) if line in ids]
    edits = Levenshtein.editops(
        [ids[old[index]] for index in old_indexes], [ids[new[index]] for index in new_indexes], score_hint=64
    )
    return (
        (old_indexes[block.a + offset], new_indexes[block.b + offset])
        for block in edits.as_matching_blocks()
        for offset in range(block.size)
    )


def diff_sequences(old: Sequence[str], new: Sequence[str]) -> list[ChangedRange]:
    """Return the ranges in which `old` and `new` differ, in order."""
    ranges, old_start, new_start = [], 0, 0
    for old_index, new_index in (*match_sequences(old, new), (len(old), len(new))):
        if old_index > old_start or new_index > new_start:
            ranges.append((old_start, old_index, new_start, new_index))
        old_start, new_start = old_index + 1, new_index + 1
    return ranges


def format_unified_diff(path: str, before: str | None, after: str | None, context: int = 3) -> str:
    """Return the diff of `path`, or "" if it is unchanged. None means that the file does not exist."""
    if before == after:
        return ""
    old = "/dev/null" if before is None else f"a/{path}"
    new = "/dev/null" if after is None else f"b/{path}"
    body = _format_hunks(split_lines(before or ""), split_lines(after or ""), context)
    marked = (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in body)
    return f"--- {old}\n+++ {new}\n{''.join(marked)}"


def _format_hunks(old: list[str], new: list[str], context: int) -> Iterator[str]:
    groups: list[list[ChangedRange]] = []
    for changed in diff_sequences(old, new):
        if not groups or changed[0] - groups[-1][-1][1] > 2 * context:
            groups.append([])
        groups[-1].append(changed)
    for group in groups:
        first, last = group[0], group[-1]
        leading_count, trailing_count = min(context, first[0]), min(context, len(old) - last[1])
        old_range = _format_range(first[0] - leading_count, last[1] + trailing_count)
        yield f"@@ -{old_range} +{_format_range(first[2] - leading_count, last[3] + trailing_count)} @@\n"
        index = first[0] - leading_count
        for old_start, old_end, new_start, new_end in group:
            yield from (f" {line}" for line in old[index:old_start])
            yield from (f"-{line}" for line in old[old_start:old_end])
            yield from (f"+{line}" for line in new[new_start:new_end])
            index = old_end
        yield from (f" {line}" for line in old[index : index + trailing_count])


def _format_range(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"
