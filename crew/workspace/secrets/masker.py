"""Replaces secret values with masks, and masks with their values.

A mask is an identifier, so masked code and data still parse. It is derived from the key and the file's
identity, never from the value.
"""

import base64
import hashlib
import html
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

from crew.workspace.secrets.parsing import MIN_VALUE_CHARS, Secret

MASK_PREFIX = "CREW_MASKED_"
MASK_PATTERN = re.compile(rf"(?i:{MASK_PREFIX})[A-Z_]*(?:[0-9a-f]{{6}})?")  # also a mask that was miscopied
FRAGMENT_MASK = f"{MASK_PREFIX}FRAGMENT_000000"
_MIN_FRAGMENT_CHARS = 10
_MIN_TRUNCATED_CHARS = 4
_TRUNCATION_MARK = re.compile(r"\n?\[\.\.\. [^\]\n]{0,60}\]\n?|\.{3,}|…|\Z")
_LONG_WORD = re.compile(rf"\S{{{_MIN_FRAGMENT_CHARS},}}")
_PLAIN_WORDS = re.compile(r"(?:[A-Z]?[a-z]++|[_./:@-])*|[A-Z_]*|[\d.:-]*")


class Masker:
    def __init__(self, secrets: Iterable[Secret] = ()) -> None:
        self._masks: dict[str, str] = {}  # by spelling of a value
        self._truncatable: list[str] = []
        occurrences = Counter[tuple[str, str]]()
        for secret in secrets:
            occurrences[secret.source, secret.key] += 1
            for index, spelling in enumerate(_list_spellings(secret.value)):
                identity = (secret.source, secret.key, occurrences[secret.source, secret.key], index)
                self._masks.setdefault(spelling, _make_mask(secret.key, identity))
            if "://" not in secret.value:  # a URL's password is a secret of its own
                self._truncatable.append(secret.value)
        self._values = {mask: spelling for spelling, mask in self._masks.items()}
        self._fragments = {
            fragment
            for value in self._truncatable
            for start in range(len(value) - _MIN_FRAGMENT_CHARS + 1)
            if not _PLAIN_WORDS.fullmatch(fragment := value[start : start + _MIN_FRAGMENT_CHARS])
        }

    def mask_text(self, text: str) -> str:
        """Replace whole values. `unmask_text` reverses this exactly, and no line moves."""
        if not (spellings := [spelling for spelling in self._masks if spelling in text]):
            return text
        patterns = map(_make_pattern, sorted(spellings, key=len, reverse=True))
        pattern = "|".join((MASK_PATTERN.pattern, *patterns))
        return re.sub(pattern, lambda match: self._masks.get(match[0], match[0]), text)

    def unmask_text(self, text: str) -> str:
        return MASK_PATTERN.sub(lambda match: self._values.get(match[0], match[0]), text)

    def has_value(self, mask: str) -> bool:
        return mask in self._values

    def mask_output(self, text: str) -> str:
        """As `mask_text`, and also replace the parts of values that a program truncated or wrapped."""
        if not self._masks:
            return text
        text = self.mask_text(text)
        segments, position = list[str](), 0
        for start, end in sorted((*self._find_truncated(text), *self._find_fragments(text))):
            if start > position or not segments:
                segments += [text[position:start], FRAGMENT_MASK]
            position = max(position, end)
        return "".join((*segments, text[position:]))

    def _find_truncated(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the spans of value prefixes before a truncation mark, and of value suffixes after one."""
        for mark in _TRUNCATION_MARK.finditer(text):
            start, end = mark.span()
            before = text[max(0, start - _MIN_TRUNCATED_CHARS) : start]
            after = text[end : end + _MIN_TRUNCATED_CHARS]
            for value in self._truncatable:
                lengths = range(len(value), _MIN_TRUNCATED_CHARS - 1, -1)
                if len(before) == _MIN_TRUNCATED_CHARS and before in value:
                    yield from ((start - n, start) for n in lengths if text.endswith(value[:n], 0, start))
                if len(after) == _MIN_TRUNCATED_CHARS and after in value:
                    yield from ((end, end + n) for n in lengths if text.startswith(value[-n:], end))

    def _find_fragments(self, text: str) -> Iterator[tuple[int, int]]:
        for word in _LONG_WORD.finditer(text) if self._fragments else ():
            for start in range(word.start(), word.end() - _MIN_FRAGMENT_CHARS + 1):
                if text[start : start + _MIN_FRAGMENT_CHARS] in self._fragments:
                    yield start, start + _MIN_FRAGMENT_CHARS


def _list_spellings(value: str) -> list[str]:
    """`value` as it is, in string and bytes literals, in a URL, in HTML and in Base64."""
    return [
        value,
        repr(value)[1:-1],
        repr(f'{value}"')[1:-2],  # with escaped single quotes
        repr(value.encode(errors="replace"))[2:-1],
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
        quote(value, safe="", errors="replace"),
        quote(value, errors="replace"),
        quote_plus(value, errors="replace"),
        html.escape(value),
        base64.b64encode(value.encode(errors="replace")).decode(),
    ]


def _make_mask(key: str, identity: tuple[object, ...]) -> str:
    name = "_".join(re.findall("[A-Z]+", key.upper()))[-30:]
    return f"{MASK_PREFIX}{name}_{hashlib.sha256(ascii(identity).encode()).hexdigest()[:6]}"


def _make_pattern(spelling: str) -> str:
    """A short value matches only as a whole word, since it may also be a part of an ordinary one."""
    if len(spelling) >= MIN_VALUE_CHARS:
        return re.escape(spelling)
    return rf"(?:(?<![^\W_])|(?<=\\[nrt])){re.escape(spelling)}(?![^\W_])"
