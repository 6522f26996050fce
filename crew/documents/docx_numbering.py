"""Compute the automatic numbers of DOCX paragraphs, which the file does not store."""

import re

from crew.documents.list_numbers import format_list_number
from crew.documents.office_package import Element, Part, find_element, find_elements, get_attribute, get_value

MAX_STYLE_DEPTH = 20
_FORMATS = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I", "decimalZero": "01"}


def _index_elements(parents: list[Element], tag: str, key: str) -> dict[str, Element]:
    return {get_attribute(child, key): child for parent in parents for child in find_elements(parent, tag)}


class Numbering:
    def __init__(self, document: Part) -> None:
        roots = [part.root for part in document.list_related("numbering", "styles")]
        self._styles = _index_elements(roots, "style", "styleId")
        self._lists = _index_elements(roots, "num", "numId")
        self._definitions = _index_elements(roots, "abstractNum", "abstractNumId")
        self._counters: dict[str, dict[int, int]] = {}  # by definition id, then by level
        self._restarted: set[tuple[str, int]] = set()

    def advance_label(self, paragraph: Element) -> str:
        """Count `paragraph` in its list and return its label, or "" if it is in none."""
        list_id = self._get_property(paragraph, "numId")
        level = int(self._get_property(paragraph, "ilvl") or 0)
        if list_id not in self._lists:
            return ""
        definition_id = self._get_definition_id(list_id)
        overrides = _index_elements([self._lists[list_id]], "lvlOverride", "ilvl")
        definitions = [self._definitions[definition_id]] if definition_id in self._definitions else []
        levels = _index_elements([*definitions, *overrides.values()], "lvl", "ilvl")
        definition = levels.get(str(level))
        is_legal = find_element(definition, "isLgl") is not None

        def get_start(index: int) -> int:
            return int(get_value(levels.get(str(index)), "start", "1"))

        def format_level(match: re.Match[str]) -> str:
            index = int(match[1]) - 1
            style = "1" if is_legal else _FORMATS.get(get_value(levels.get(str(index)), "numFmt"), "1")
            return format_list_number(counters.setdefault(index, get_start(index)), style)

        counters = {i: count for i, count in self._counters.get(definition_id, {}).items() if i <= level}
        counters[level] = counters.get(level, get_start(level) - 1) + 1
        restart = get_value(overrides.get(str(level)), "startOverride")
        if restart and (list_id, level) not in self._restarted:
            self._restarted.add((list_id, level))
            counters[level] = int(restart)
        self._counters[definition_id] = counters
        is_bullet = get_value(definition, "numFmt") == "bullet"
        label = "-" if is_bullet else re.sub(r"%(\d)", format_level, get_value(definition, "lvlText"))
        return f"{'  ' * min(level, 8)}{label} " if label else ""

    def _get_definition_id(self, list_id: str) -> str:
        definition_id = get_value(self._lists[list_id], "abstractNumId")
        linked_style = self._styles.get(get_value(self._definitions.get(definition_id), "numStyleLink"))
        linked_list = self._lists.get(get_value(linked_style, "pPr/numPr/numId"))
        return get_value(linked_list, "abstractNumId", definition_id)

    def _get_property(self, paragraph: Element, name: str) -> str:
        """Return the numbering property `name` of `paragraph`, or the one that its style inherits."""
        owner: Element | None = paragraph
        for _ in range(MAX_STYLE_DEPTH):
            if (value := get_value(owner, f"pPr/numPr/{name}")) or owner is None:
                break
            owner = self._styles.get(get_value(owner, "pPr/pStyle") or get_value(owner, "basedOn"))
        return value
