"""Read DOCX: body, headers, footers, notes, comments, text boxes and form fields."""

from collections.abc import Iterator

from crew.documents.docx_numbering import Numbering
from crew.documents.extraction import Extraction
from crew.documents.office_markup import MarkupRenderer
from crew.documents.office_package import (
    Element,
    Part,
    find_element,
    find_elements,
    get_attribute,
    get_tag,
    get_value,
    is_enabled,
    open_package,
)
from crew.documents.tables import MERGED_LEFT, MERGED_UP, format_table

MAX_COLUMN_SPAN = 64  # Word's limit is 63 columns
_WINGDINGS = {0xFE: "☑", 0xFD: "☒", 0x78: "☒", 0xA8: "☐", 0x6F: "☐", 0x71: "☐", 0xFC: "✓", 0xFB: "✗"}


def extract_text(data: bytes, extraction: Extraction) -> str:
    document = open_package(data, "word/document.xml", extraction)
    numbering, note_numbers = Numbering(document), dict[str, dict[str, int]]()

    def render_margins(kind: str) -> Iterator[str]:
        renderers = (_WordRenderer(part, numbering, note_numbers) for part in document.list_related(kind))
        for text in dict.fromkeys(renderer.render_all(renderer.part.root) for renderer in renderers):
            if text.strip():
                yield f"{extraction.make_marker(kind)}\n{text}"

    body = _WordRenderer(document, numbering, note_numbers).render_all(document.root)
    sections = [*render_margins("header")]
    sections += [f"{extraction.make_marker('body')}\n{body}" if sections else body]
    for part in document.list_related("footnotes", "endnotes", "comments"):
        renderer = _WordRenderer(part, numbering, note_numbers)
        for note in part.root:
            if (text := renderer.render_all(note).strip()) and get_attribute(note, "type") in ("", "normal"):
                author = get_attribute(note, "author")
                sections.append(f"{renderer.format_reference(note)} {author and f'{author}: '}{text}")
    return "\n".join([*sections, *render_margins("footer")])


def _find_children(parent: Element, tag: str) -> Iterator[Element]:
    """Yield the children named `tag`, including those inside content controls and custom XML."""
    for child in parent:
        if get_tag(child) == tag:
            yield child
        else:
            yield from _find_children(child, tag)


class _WordRenderer(MarkupRenderer):
    def __init__(self, part: Part, numbering: Numbering, note_numbers: dict[str, dict[str, int]]) -> None:
        super().__init__(part)
        self._numbering, self._note_numbers = numbering, note_numbers

    def format_reference(self, element: Element) -> str:
        """Return the marker shared by a note and its reference. Notes are numbered in order of use."""
        kind = get_tag(element).removesuffix("Reference")
        numbers = self._note_numbers.setdefault(kind, {})
        number = numbers.setdefault(get_attribute(element, "id"), len(numbers) + 1)
        return self.extraction.make_marker(f"{kind} {number}")

    _render_footnotereference = _render_endnotereference = _render_commentreference = format_reference

    def _render_p(self, element: Element) -> str:
        is_deleted = find_element(element, "pPr/rPr/del") is not None
        return ("" if is_deleted else self._numbering.advance_label(element)) + super()._render_p(element)

    def _render_r(self, element: Element) -> str:
        properties = find_element(element, "rPr")
        if is_enabled(properties, "vanish"):
            return ""
        text = self.render_all(element)
        if text[:1].isdigit() and get_value(properties, "vertAlign") == "superscript":
            return f"^{text}"
        is_struck = is_enabled(properties, "strike") or is_enabled(properties, "dstrike")
        return f"[deleted: {text}]" if is_struck and text.strip() else text

    def _render_del(self, element: Element) -> str:
        text = self.render_all(element)
        return f"[deleted: {text}]" if text.strip() else ""

    _render_movefrom = _render_del

    _render_deltext = MarkupRenderer._render_t

    def _render_txbxcontent(self, element: Element) -> str:
        return "\n" + self.render_all(element)

    def _render_rt(self, element: Element) -> str:
        return f"({self.render_all(element)})"

    def _render_sym(self, element: Element) -> str:
        font, code = get_attribute(element, "font"), int(get_attribute(element, "char", "0"), 16)
        if font == "Wingdings" and code & 0xFF in _WINGDINGS:
            return _WINGDINGS[code & 0xFF]
        return self.extraction.report_omission(f"symbol of the font {font}")

    def _render_checkbox(self, element: Element) -> str:
        state = "default" if find_element(element, "checked") is None else "checked"
        return "[x]" if is_enabled(element, state) else "[ ]"

    def _render_ddlist(self, element: Element) -> str:
        index = int(get_value(element, "result") or get_value(element, "default", "0"))
        entries = find_elements(element, "listEntry")[index : index + 1]
        return "".join(get_attribute(entry, "val") for entry in entries)

    def _render_tbl(self, element: Element) -> str:
        rows = []
        for row in _find_children(element, "tr"):
            cells = [""] * min(int(get_value(row, "trPr/gridBefore", "0")), MAX_COLUMN_SPAN)
            for cell in _find_children(row, "tc"):
                text = self.render_all(cell).strip()
                for tag, marker in (("vMerge", MERGED_UP), ("hMerge", MERGED_LEFT)):
                    if is_enabled(cell, f"tcPr/{tag}") and get_value(cell, f"tcPr/{tag}") != "restart":
                        text = text or marker
                span = min(int(get_value(cell, "tcPr/gridSpan", "1")), MAX_COLUMN_SPAN)
                cells += [text] + [text and MERGED_LEFT] * (span - 1)
            rows.append(cells)
        return format_table(rows, self.extraction)
