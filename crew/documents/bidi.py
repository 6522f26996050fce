"""Recover the reading order of a line that mixes right-to-left and left-to-right text."""

import re
import unicodedata
from collections.abc import Sequence

RIGHT_TO_LEFT = re.compile("[\u0590-\u065f\u066d-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
# R: right-to-left letter, L: other letter, D: digit, S: separator in a number, T: unit sign, N: neutral.
_CLASSES = {"R": "R", "AL": "R", "L": "L", "EN": "D", "AN": "D", "CS": "S", "ES": "S", "ET": "T"}
_LEFT_TO_RIGHT_RUN = re.compile(r"(?:D+S?)*L(?:[^R]*[LD])?|T?D+(?:SD+)*T?")
_RIGHT_TO_LEFT_RUN = re.compile(r"R(?:[^L]*R)?")
_SWAPPED_BRACKETS = str.maketrans("()[]", ")(][")


def is_right_to_left(text: str) -> bool:
    return 2 * len(RIGHT_TO_LEFT.findall(text)) > sum(map(str.isalpha, text))


def reorder_glyphs(glyphs: Sequence[str]) -> str:
    """Join `glyphs`, which are sorted from left to right, in reading order. A glyph may be a ligature."""
    text = "".join(glyphs)
    if not RIGHT_TO_LEFT.search(text):
        return text
    classes = "".join(_CLASSES.get(unicodedata.bidirectional(glyph[0]), "N") for glyph in glyphs)
    ordered = list(glyphs)
    ranges = [(0, len(glyphs))]
    if not is_right_to_left(text):
        ranges = [match.span() for match in _RIGHT_TO_LEFT_RUN.finditer(classes)]
    for start, end in ranges:
        for match in _LEFT_TO_RIGHT_RUN.finditer(classes, start, end):
            ordered[match.start() : match.end()] = reversed(ordered[match.start() : match.end()])
        ordered[start:end] = reversed(ordered[start:end])
    text = "".join(ordered)
    # Producers disagree on whether a mirrored bracket maps to its shape or to its meaning.
    is_mirrored = 0 <= text.find(")") < text.find("(") and text.rfind(")") < text.rfind("(")
    return text.translate(_SWAPPED_BRACKETS) if is_mirrored else text
