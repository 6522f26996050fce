"""Arrange positioned text as lines in which table columns stay aligned.

The input is independent of PDFium, so an OCR engine can supply the spans of a page.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from statistics import median

from crew.documents.bidi import is_right_to_left

# Gaps are in font sizes.
COLUMN_GAP = 0.4
WORD_GAP = 0.1
MAX_LINE_WIDTH = 400  # in characters; bounds the padding on a page with extreme coordinates
MIN_PROSE_CHARS = 25
MIN_PROSE_LINES = 8


@dataclass(slots=True)
class Span:
    """Text on one baseline, in logical order. Coordinates are in points, and y grows upwards."""

    text: str
    left: float
    right: float
    baseline: float
    size: float


def lay_out_spans(spans: Sequence[Span]) -> str:
    if not spans:
        return ""
    rows = list(group_rows(spans))
    is_mirrored = is_right_to_left("".join(span.text for span in spans))
    cells = [cell for row in rows for cell in _merge_words(row)]
    if is_mirrored:  # the first column is the rightmost
        cells = [replace(cell, left=-cell.right, right=-cell.left) for cell in cells]
    return "\n\n".join(_align_columns(block) for block in _split_prose_columns(cells) if block)


def group_rows(spans: Iterable[Span]) -> Iterator[list[Span]]:
    """Yield the rows from the top of the page, each sorted by `left`."""
    row: list[Span] = []
    for span in sorted(spans, key=lambda span: -span.baseline):
        if row and row[0].baseline - span.baseline > 0.5 * min(row[0].size, span.size):
            yield sorted(row, key=lambda span: span.left)
            row = []
        row.append(span)
    if row:
        yield sorted(row, key=lambda span: span.left)


def _merge_words(row: list[Span]) -> Iterator[Span]:
    """Join the spans of `row` that are closer than COLUMN_GAP."""
    groups = [[row[0]]]
    for span in row[1:]:
        previous = groups[-1][-1]
        if span.text == previous.text and span.left - previous.left < 0.1 * span.size:
            continue  # printed twice to simulate bold
        if span.left - previous.right < COLUMN_GAP * min(span.size, previous.size):
            groups[-1].append(span)
        else:
            groups.append([span])
    for group in groups:
        left, right = group[0].left, max(span.right for span in group)
        if is_right_to_left("".join(span.text for span in group)):
            group.reverse()
        text = group[0].text
        for previous, span in pairwise(group):
            gap = max(span.left - previous.right, previous.left - span.right)
            is_same_word = max(abs(gap), abs(span.baseline - previous.baseline)) < WORD_GAP * span.size
            text += span.text if is_same_word else f" {span.text}"
        yield Span(text, left, right, row[0].baseline, max(span.size for span in group))


def _split_prose_columns(spans: list[Span]) -> Iterator[list[Span]]:
    """Yield blocks in reading order. Columns of running text are separated; those of a table are not."""
    margins = Counter(round(span.left) for span in spans if len(span.text) >= MIN_PROSE_CHARS)
    gutters = sorted(left - 2 for left, count in margins.items() if count >= MIN_PROSE_LINES // 2)
    for gutter in gutters[1:]:
        sections = _split_at_gutter(spans, gutter)
        if len(sections) > 1:
            for section in sections:
                yield from _split_prose_columns(section)
            return
    yield spans


def _split_at_gutter(spans: list[Span], gutter: float) -> list[list[Span]]:
    sections: list[list[Span]] = [[]]
    for _, rows in groupby(group_rows(spans), lambda row: any(s.left < gutter < s.right for s in row)):
        band = [span for row in rows for span in row]
        left = [span for span in band if span.right <= gutter]
        right = [span for span in band if span.right > gutter]
        if all(span.left >= gutter for span in right) and _is_prose(left) and _is_prose(right):
            sections += [left, right, []]
        else:
            sections[-1] += band
    return sections


def _is_prose(spans: list[Span]) -> bool:
    """True if most spans are long and of nearly equal width, as wrapped lines are."""
    widths = [span.right - span.left for span in spans if len(span.text) >= MIN_PROSE_CHARS]
    full_width = 0.85 * max(widths, default=0)
    full_line_count = sum(width >= full_width for width in widths)
    return full_line_count >= max(MIN_PROSE_LINES, 0.55 * len(spans))


def _align_columns(spans: list[Span]) -> str:
    """Pad with spaces. A span that needs more columns shifts every span to its right, in all rows."""
    rows = list(group_rows(spans))
    origin = min(span.left for span in spans)
    character_width = max(
        median((span.right - span.left) / len(span.text) for span in spans),
        (max(span.left for span in spans) - origin) / MAX_LINE_WIDTH,
        0.01,
    )
    lines, shift = [""] * len(rows), 0
    indexed_spans = ((index, span) for index, row in enumerate(rows) for span in row)
    from_left = sorted(indexed_spans, key=lambda pair: pair[1].left)
    for left, group in groupby(from_left, lambda pair: round(pair[1].left)):
        aligned = list(group)
        column = max(0, round((left - origin) / character_width))
        shift = max(shift, *(len(lines[index]) + 2 - column if lines[index] else 0 for index, _ in aligned))
        for index, span in aligned:
            prefix = f"{lines[index]}  " if lines[index] else ""
            lines[index] = prefix.ljust(column + min(shift, MAX_LINE_WIDTH)) + span.text
    for index in range(1, len(rows)):
        if rows[index - 1][0].baseline - rows[index][0].baseline > 2 * rows[index][0].size:
            lines[index] = f"\n{lines[index]}"
    return "\n".join(lines)
