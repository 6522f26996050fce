"""Group the characters of a PDFium page into spans."""

import ctypes
import math
import unicodedata
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field, replace
from statistics import median_low
from typing import Any

import pypdfium2
from pypdfium2 import raw

from crew.documents.bidi import RIGHT_TO_LEFT, reorder_glyphs
from crew.documents.pdf_layout import WORD_GAP, Span, group_rows

Box = tuple[float, float, float, float]  # left, bottom, right, top
MAX_SPACE = 0.7  # in font sizes; justified text has spaces this wide
MAX_LETTER_SPACING = 0.22  # narrower than a space
_LINE_END_HYPHENS = (0x02, 0xFFFE)


@dataclass(slots=True)
class PageText:
    # The key is the text direction, in counterclockwise quarter turns.
    spans: defaultdict[int, list[Span]] = field(default_factory=lambda: defaultdict(list))
    unmapped_count: int = 0  # glyphs whose font gives no Unicode value


def rotate_box(box: Box, quarter_turns: int) -> Box:
    """Return `box` in coordinates where text with that direction runs from left to right."""
    for _ in range(quarter_turns):
        box = (box[1], -box[2], box[3], -box[0])
    return box


def read_spans(page: pypdfium2.PdfPage) -> PageText:
    result, glyphs = PageText(), defaultdict[int, list[Span]](list)
    with closing(page.get_textpage()) as text_page:
        handle = text_page.raw
        for index in range(text_page.count_chars()):
            if raw.FPDFText_IsGenerated(handle, index) == 1:  # PDFium's guess at a space or a line break
                continue
            code = raw.FPDFText_GetUnicode(handle, index)
            result.unmapped_count += code != 0x20 and raw.FPDFText_HasUnicodeMapError(handle, index) == 1
            character = "-" if code in _LINE_END_HYPHENS else chr(min(code, 0x10FFFF))
            is_blank = character.isspace() or unicodedata.category(character) == "Cc"
            turns, glyph = _read_glyph(handle, index, " " if is_blank else character)
            _append_character(glyphs[turns], glyph)
    for turns, group in glyphs.items():
        if spans := _join_glyphs(group):
            result.spans[turns] = spans
    return result


def _read_glyph(text_page: Any, index: int, character: str) -> tuple[int, Span]:
    """Return the direction of the glyph at `index`, and its position in that direction's coordinates."""
    rect, matrix, x, y = raw.FS_RECTF(), raw.FS_MATRIX(), ctypes.c_double(), ctypes.c_double()
    raw.FPDFText_GetLooseCharBox(text_page, index, rect)
    raw.FPDFText_GetMatrix(text_page, index, matrix)
    raw.FPDFText_GetCharOrigin(text_page, index, x, y)
    font_size = raw.FPDFText_GetFontSize(text_page, index)
    turns = (round(math.atan2(matrix.b, matrix.a) / (math.pi / 2)) + 2 * (font_size < 0)) % 4
    left, bottom, right, top = rotate_box((rect.left, rect.bottom, rect.right, rect.top), turns)
    baseline = rotate_box((x.value, y.value, x.value, y.value), turns)[1]
    size = abs(font_size) * math.hypot(matrix.c, matrix.d)
    if size < 1:  # a Type 3 font carries its scale in its own matrix
        size = max(top - bottom, 1)
    return turns, Span(character, left, right, baseline, size)


def _append_character(glyphs: list[Span], glyph: Span) -> None:
    """Keep the characters of one glyph together, so that sorting cannot separate them."""
    if glyphs and unicodedata.category(glyph.text) == "Mn" and glyphs[-1].text != " ":
        glyphs[-1].text += glyph.text
    elif glyphs and RIGHT_TO_LEFT.match(glyph.text) and replace(glyphs[-1], text=glyph.text) == glyph:
        glyphs[-1].text = glyph.text + glyphs[-1].text  # PDFium has reversed the ligature
    else:
        glyphs.append(glyph)


def _join_glyphs(glyphs: list[Span]) -> list[Span]:
    if any(RIGHT_TO_LEFT.match(glyph.text) for glyph in glyphs):
        # PDFium's order for such text depends on the producer. The positions do not.
        glyphs = [glyph for row in group_rows(glyphs) for glyph in row]
    runs: list[_Run] = []
    has_space = False
    for glyph in glyphs:
        if glyph.text != " " and not (runs and runs[-1].append_glyph(glyph, has_space)):
            runs.append(_Run(glyph))
        has_space = glyph.text == " "
    return [run.make_span() for run in runs]


class _Run:
    """Consecutive glyphs on one baseline."""

    def __init__(self, glyph: Span) -> None:
        self._extent, self._last_glyph = replace(glyph), glyph
        self._texts = [glyph.text]
        self._gaps: list[float] = []  # before each later glyph, in font sizes; infinite for a space character

    def append_glyph(self, glyph: Span, has_space: bool) -> bool:
        """Append `glyph` and return True if it continues this run."""
        extent, previous = self._extent, self._last_glyph
        gap = max(glyph.left - extent.right, extent.left - glyph.right) / extent.size
        # Text printed over other text, such as a stamp or a field value, must not be interleaved with it.
        min_gap = -2 if glyph.size == previous.size else -0.3
        if abs(glyph.baseline - extent.baseline) > 0.6 * extent.size or not min_gap < gap < MAX_SPACE:
            return False
        is_raised = glyph.baseline - previous.baseline > 0.2 * previous.size
        is_exponent = is_raised and glyph.text.isdigit() and previous.text.isdigit()
        self._texts.append(f"^{glyph.text}" if is_exponent else glyph.text)
        self._gaps.append(math.inf if has_space else gap)
        extent.left, extent.right = min(extent.left, glyph.left), max(extent.right, glyph.right)
        self._last_glyph = glyph
        return True

    def make_span(self) -> Span:
        """A gap that exceeds the run's letter spacing is a space, since many files store none."""
        gaps = [gap for gap in self._gaps if gap < MAX_LETTER_SPACING]
        threshold = WORD_GAP + max(median_low(gaps or [0]), 0)
        texts = self._texts[:1]
        for gap, text in zip(self._gaps, self._texts[1:], strict=True):
            texts += [" ", text] if gap > threshold else [text]
        return replace(self._extent, text=reorder_glyphs(texts))
