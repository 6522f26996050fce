"""Render the markup that DOCX, XLSX and PPTX share: shapes, tables, charts, diagrams and equations."""

from collections import Counter
from collections.abc import Iterable

from crew.documents import office_package
from crew.documents.list_numbers import format_list_number
from crew.documents.number_format import format_number
from crew.documents.office_package import Element, find_element, find_elements, get_attribute, get_value
from crew.documents.tables import MERGED_LEFT, MERGED_UP, format_table

_LITERALS = {"br": "\n", "cr": "\n", "tab": "\t", "ptab": "\t", "noBreakHyphen": "-"}
_OMISSIONS = {
    **dict.fromkeys(("blip", "imagedata"), "image"),
    **dict.fromkeys(("oleObj", "OLEObject"), "embedded object"),
    "altChunk": "embedded document",
    "contentPart": "ink drawing",
    "control": "form control",
}
_EQUATION_TEMPLATES = {"num": "({})/", "den": "({})", "sup": "^({})", "sub": "_({})", "rad": "√({})"}
_IGNORED_TAGS = {"pPr", "rPr", "lstStyle", "extLst", "sdtPr"}
_AUTO_NUMBER_STYLES = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}
_SERIES_DATA_TAGS = ("cat", "xVal", "val", "yVal", "bubbleSize")


class MarkupRenderer:
    """Descends into unknown elements, so that text in an unknown container is never dropped."""

    def __init__(self, part: office_package.Part) -> None:
        self.part, self.extraction = part, part.extraction

    def render_all(self, elements: Iterable[Element]) -> str:
        return "".join(map(self.render_element, elements))

    def render_element(self, element: Element) -> str:
        tag = office_package.get_tag(element)
        if tag in _IGNORED_TAGS:
            return ""
        if tag in _LITERALS:
            return _LITERALS[tag]
        if tag in _OMISSIONS:
            return self.extraction.report_omission(_OMISSIONS[tag])
        if tag in _EQUATION_TEMPLATES:
            text = self.render_all(element)
            return text and _EQUATION_TEMPLATES[tag].format(text)
        renderer = getattr(self, f"_render_{tag.lower()}", self.render_all)
        return renderer(element)

    # Each method below renders the element whose lower-case tag ends its name.

    def _render_t(self, element: Element) -> str:
        return element.text or ""

    def _render_p(self, element: Element) -> str:
        return self.render_all(element) + "\n"

    def _render_r(self, element: Element) -> str:
        is_superscript = get_attribute(find_element(element, "rPr"), "baseline", "0")[0] not in "0-"
        text = self.render_all(element)
        return f"^{text}" if is_superscript and text[:1].isdigit() else text

    def _render_d(self, element: Element) -> str:
        separator = get_value(element, "dPr/sepChr", "|")
        content = separator.join(map(self.render_all, find_elements(element, "e")))
        return get_value(element, "dPr/begChr", "(") + content + get_value(element, "dPr/endChr", ")")

    def _render_nary(self, element: Element) -> str:
        return get_value(element, "naryPr/chr", "∫") + self.render_all(element)

    def _render_mr(self, element: Element) -> str:
        return f"({', '.join(map(self.render_all, element))})"

    def _render_tailend(self, element: Element) -> str:
        return "" if element.get("type", "none") == "none" else self.extraction.report_omission("arrow")

    _render_headend = _render_tailend

    def _render_textpath(self, element: Element) -> str:
        return element.get("string", "")

    def _render_alternatecontent(self, element: Element) -> str:
        """The children are alternative encodings of the same content."""
        return next((text for text in map(self.render_all, element) if text.strip()), "")

    def _render_txbody(self, element: Element) -> str:
        text, counts = "", Counter[int]()
        for paragraph in find_elements(element, "p"):
            if not (line := self._render_p(paragraph)).strip():
                continue
            level = int(get_attribute(find_element(paragraph, "pPr"), "lvl", "0"))
            numbering = find_element(paragraph, "pPr/buAutoNum")
            kept_levels = level + (numbering is not None)
            counts = Counter({key: count for key, count in counts.items() if key < kept_levels})
            if numbering is not None:
                style = _AUTO_NUMBER_STYLES.get(numbering.get("type", "")[:7], "1")
                number = int(numbering.get("startAt", 1)) + counts[level]
                line = f"{format_list_number(number, style)}. {line}"
                counts[level] += 1
            text += line
        return text

    def _render_tbl(self, element: Element) -> str:
        rows = [[*map(self._format_cell, find_elements(row, "tc"))] for row in find_elements(element, "tr")]
        return format_table(rows, self.extraction)

    def _format_cell(self, cell: Element) -> str:
        if cell.get("vMerge") in ("1", "true"):
            return MERGED_UP
        return MERGED_LEFT if cell.get("hMerge") in ("1", "true") else self.render_all(cell)

    def _render_relids(self, element: Element) -> str:
        diagram = self.part.get_related(get_attribute(element, "dm"))
        return "\n" + MarkupRenderer(diagram).render_all(diagram.root.iter("{*}p"))

    def _render_chart(self, element: Element) -> str:
        chart = self.part.get_related(get_attribute(element, "id"))
        text = f"\n{self.extraction.make_marker('chart')}\n"
        for title in chart.root.iter("{*}title", "{*}dLbl"):
            text += MarkupRenderer(chart).render_all(title.iter("{*}p"))
            text += "".join(f"{value.text or ''}\n" for value in title.iter("{*}v"))
        for shapes in chart.list_related("chartUserShapes"):
            text += MarkupRenderer(shapes).render_all(shapes.root)
        tables = [_read_series(series) for series in chart.root.iter("{*}ser")]
        text += "".join(format_table(rows, self.extraction) for rows in tables)
        if not tables or not all(tables):
            text += self.extraction.report_omission("chart with no stored values") + "\n"
        return text


def _read_series(series: Element) -> list[list[str]]:
    """Return a header row and one row for each point, or no row if `series` has no cached values."""
    name = " ".join(value.text or "" for title in find_elements(series, "tx") for value in title.iter("{*}v"))
    columns = []
    for data in (element for tag in _SERIES_DATA_TAGS for element in find_elements(series, tag)):
        code = data.findtext(".//{*}formatCode")
        for level in data.findall(".//{*}lvl")[::-1] or [data]:
            points = {int(point.get("idx", 0)): point.findtext("{*}v", "") for point in level.iter("{*}pt")}
            columns.append({i: format_number(v, code) if code else v for i, v in points.items()})
    if not (columns and columns[-1]):
        return []
    rows = [[column.get(index, "") for column in columns] for index in sorted(set().union(*columns))]
    return [[""] * (len(columns) - 1) + [name], *rows]
