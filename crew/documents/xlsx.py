"""Read XLSX: every sheet as a table of displayed values, with its comments, shapes and charts."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from crew.documents import office_package
from crew.documents.extraction import Extraction
from crew.documents.number_format import BUILTIN_FORMATS, format_number
from crew.documents.office_markup import MarkupRenderer
from crew.documents.office_package import Element, Part, find_element, find_elements, get_attribute
from crew.documents.tables import MERGED_LEFT, MERGED_UP, format_table

Position = tuple[int, int]  # row and column, from 1
_HEADER_CODE = re.compile(r'&(?:"[^"]*"|K[0-9A-Fa-f+-]{6}|\d+|[A-Z])')
_ESCAPED_CHARACTER = re.compile(r"_x([0-9A-Fa-f]{4})_")


def extract_text(data: bytes, extraction: Extraction) -> str:
    workbook = office_package.open_package(data, "xl/workbook.xml", extraction)
    cell_reader, sections = _CellReader(workbook), []
    for reference in find_elements(workbook.root, "sheets/sheet"):
        location = f"sheet {reference.get('name')}"
        state = "" if reference.get("state", "visible") == "visible" else ", hidden"
        sheet = workbook.get_related(get_attribute(reference, "id"))
        with extraction.enter_location(location):
            table = _format_sheet(sheet, cell_reader.read_cells(sheet))
            sections += [extraction.make_marker(location + state) + table, *_read_annotations(sheet), ""]
    return "\n".join(sections)


def _parse_position(reference: str) -> Position:
    letters, column = reference.rstrip("0123456789"), 0
    for letter in letters:
        column = column * 26 + int(letter, 36) - 9
    return int(reference[len(letters) :]), column


def _read_rich_text(element: Element | None) -> str:
    """Join the runs of a string, without its phonetic guides."""
    runs = (*find_elements(element, "t"), *find_elements(element, "r/t"))
    text = "".join(run.text or "" for run in runs)
    return _ESCAPED_CHARACTER.sub(lambda match: chr(int(match[1], 16)), text)


class _CellReader:
    def __init__(self, workbook: Part) -> None:
        self._extraction = workbook.extraction
        self._is_1904 = get_attribute(find_element(workbook.root, "workbookPr"), "date1904") in ("1", "true")
        string_tables = workbook.list_related("sharedStrings")
        self._strings = [_read_rich_text(item) for part in string_tables for item in part.root]
        styles = next((part.root for part in workbook.list_related("styles")), None)
        codes = BUILTIN_FORMATS | {
            int(element.get("numFmtId", 0)): element.get("formatCode", "")
            for element in find_elements(styles, "numFmts/numFmt")
        }
        self._format_codes = {
            index: codes.get(int(style.get("numFmtId", 0)), "General")
            for index, style in enumerate(find_elements(styles, "cellXfs/xf"))
        }

    def read_cells(self, sheet: Part) -> dict[Position, str]:
        cells, row_number = {}, 0
        for row in find_elements(sheet.root, "sheetData/row"):
            row_number, column = int(row.get("r", row_number + 1)), 0
            for cell in row.iterchildren("{*}c"):
                column = _parse_position(reference)[1] if (reference := cell.get("r")) else column + 1
                if len(cell) and (text := self._read_cell(cell)).strip():
                    self._extraction.reserve_markup_bytes(len(text) if cell.get("t") == "s" else 0)
                    cells[row_number, column] = text
        return cells

    def _read_cell(self, cell: Element) -> str:
        kind, value = cell.get("t", "n"), cell.findtext("{*}v")
        if kind == "inlineStr":
            return _read_rich_text(find_element(cell, "is"))
        if kind == "e" and cell.get("vm"):
            return self._extraction.report_omission("image")
        if not value:
            formula = cell.findtext("{*}f")
            if formula is None or (kind == "str" and value is not None):
                return ""
            detail = formula and f"={formula}"
            return self._extraction.report_omission("formula with no stored result", detail)
        if kind == "s":
            return self._strings[int(value)]
        if kind == "b":
            return "TRUE" if value in ("1", "true") else "FALSE"
        if kind != "n":
            return value
        return format_number(value, self._format_codes.get(int(cell.get("s", 0)), "General"), self._is_1904)


def _format_sheet(sheet: Part, cells: dict[Position, str]) -> str:
    """Empty columns are dropped, and a run of empty rows becomes one empty line."""
    rows, columns = sorted({row for row, _ in cells}), sorted({column for _, column in cells})
    Extraction().reserve_cells(len(rows) * len(columns))  # before a sparse sheet is expanded
    for merge in find_elements(sheet.root, "mergeCells/mergeCell"):
        first, _, last = merge.get("ref", "").partition(":")
        (top, left), (bottom, right) = _parse_position(first), _parse_position(last or first)
        if (top, left) in cells:
            for row in rows[bisect_left(rows, top) : bisect_right(rows, bottom)]:
                for column in columns[bisect_left(columns, left) : bisect_right(columns, right)]:
                    cells.setdefault((row, column), MERGED_LEFT if row == top else MERGED_UP)
    table: list[list[str]] = []
    for index, row in enumerate(rows):
        table += [[]] if index and rows[index - 1] < row - 1 else []
        table.append([cells.get((row, column), "") for column in columns])
    return format_table(table, sheet.extraction)


def _read_annotations(sheet: Part) -> Iterator[str]:
    extraction = sheet.extraction
    for element in find_elements(sheet.root, "headerFooter/*"):
        if text := " ".join(_HEADER_CODE.sub(" ", element.text or "").replace("&&", "&").split()):
            yield f"{extraction.make_marker('page header or footer')} {text}"
    for part in sheet.list_related("comments"):
        for comment in find_elements(part.root, "commentList/comment"):
            marker = extraction.make_marker(f"comment on {comment.get('ref')}")
            yield f"{marker} {_read_rich_text(find_element(comment, 'text'))}"
    for part in sheet.list_related("drawing"):
        yield from map(MarkupRenderer(part).render_element, part.root)
    if sheet.list_related("oleObject", "package", "control", "ctrlProp"):
        yield extraction.report_omission("embedded object or form control")
