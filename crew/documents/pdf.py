"""Read PDF with PDFium: page text, form values and annotations."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import pypdfium2
from pypdfium2 import raw

from crew.documents.extraction import DocumentError, Extraction
from crew.documents.pdf_layout import Span, lay_out_spans
from crew.documents.pdf_spans import Box, read_spans, rotate_box

MAX_PAGE_COUNT = 5_000
MAX_SIMPLE_PATH_SEGMENTS = 20  # a rounded rectangle has fewer; an outlined letter has more
MIN_MARK_SIZE, MAX_MARK_SIZE = 5, 16  # in points
FIELD_FONT_SIZE = 10
_TOGGLE_FIELDS = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_VALUE_FIELDS = (raw.FPDF_FORMFIELD_TEXTFIELD, raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX)
_UNREAD_ANNOTATIONS = {raw.FPDF_ANNOT_INK: "ink drawing", raw.FPDF_ANNOT_FILEATTACHMENT: "embedded file"}

# PDFium is not thread-safe, even across documents. Every object is also closed under this lock,
# since a finalizer could otherwise run on any thread.
_pdfium_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class _Annotation:
    box: Box
    text: str
    label: str  # empty for a check box, whose state is shown at its position


def extract_text(data: bytes, extraction: Extraction) -> str:
    with _pdfium_lock, closing(pypdfium2.PdfDocument(data)) as document:
        if (page_count := len(document)) > MAX_PAGE_COUNT:
            raise DocumentError(f"has {page_count:,} pages, over the limit of {MAX_PAGE_COUNT:,}")
        if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
            raise DocumentError("is a dynamic XFA form", "Print it to a new PDF from Adobe Reader.")
        document.init_forms()
        sections = []
        for index in range(page_count):
            location = f"page {index + 1}"
            sections += [extraction.make_marker(location)] if page_count > 1 else []
            with extraction.enter_location(location):
                sections += [*_read_page(document, index, extraction), ""]
        for index in range(document.count_attachments()):
            name = document.get_attachment(index).get_name()
            sections.append(extraction.report_omission(f"embedded file {name}"))
        return "\n".join(sections).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _read_page(document: pypdfium2.PdfDocument, index: int, extraction: Extraction) -> list[str]:
    with closing(document[index]) as page:
        annotations = list(_read_annotations(page, document.formenv, extraction))
        # Flattening turns the appearances of fields and stamps into page content, visible after a reload.
        raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
    with closing(document[index]) as page:
        page_text, graphics = read_spans(page), _list_graphics(page)
    spans = page_text.spans
    directions = sorted(spans, key=lambda turns: -sum(len(span.text) for span in spans[turns])) or [0]
    characters = "".join("".join(span.text.split()) for group in spans.values() for span in group)
    notes = []
    for annotation in annotations:
        if not annotation.label:
            left, bottom, right, top = rotate_box(annotation.box, directions[0])
            baseline = (bottom + top) / 2 - 0.3 * FIELD_FONT_SIZE
            spans[directions[0]].append(Span(annotation.text, left, right, baseline, FIELD_FONT_SIZE))
        elif len(value := "".join(annotation.text.split())) < 4 or value not in characters:
            notes.append(f"{extraction.make_marker(annotation.label)} {annotation.text}")
    lines = [lay_out_spans(spans[turns]) for turns in directions]
    if not characters:  # OCR would supply the spans of this page
        graphics = ["scanned page with no text" if "image" in graphics else "page with no text"]
    if page_text.unmapped_count:
        graphics.append("characters with no Unicode mapping, which may be missing or wrong")
    return [*filter(None, lines), *notes, *map(extraction.report_omission, graphics)]


def _read_annotations(page: pypdfium2.PdfPage, form: Any, extraction: Extraction) -> Iterator[_Annotation]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        handle = raw.FPDFPage_GetAnnot(page, index)
        try:
            if not raw.FPDFAnnot_GetFlags(handle) & raw.FPDF_ANNOT_FLAG_HIDDEN:
                annotation = _read_annotation(handle, form)
                if content := _UNREAD_ANNOTATIONS.get(raw.FPDFAnnot_GetSubtype(handle)):
                    yield _Annotation((0, 0, 0, 0), extraction.report_omission(content), "annotation")
                if annotation and annotation.text.strip():
                    yield annotation
        finally:
            raw.FPDFPage_CloseAnnot(handle)


def _read_annotation(handle: Any, form: Any) -> _Annotation | None:
    subtype, rect = raw.FPDFAnnot_GetSubtype(handle), raw.FS_RECTF()
    raw.FPDFAnnot_GetRect(handle, rect)
    box = (rect.left, rect.bottom, rect.right, rect.top)
    if subtype in (raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_LINK):
        return None
    if subtype != raw.FPDF_ANNOT_WIDGET:
        text = _read_string(raw.FPDFAnnot_GetStringValue, handle, b"Contents")
        if subtype == raw.FPDF_ANNOT_STRIKEOUT:
            text = f"Text on this page is struck out. {text}"
        return _Annotation(box, text, "annotation")
    field_type = raw.FPDFAnnot_GetFormFieldType(form, handle) if form else -1
    if field_type in _TOGGLE_FIELDS:
        # Its appearance is a dingbat, which would be extracted as a letter or a digit.
        raw.FPDFAnnot_SetFlags(handle, raw.FPDF_ANNOT_FLAG_HIDDEN)
        return _Annotation(box, "[x]" if raw.FPDFAnnot_IsChecked(form, handle) else "[ ]", "")
    if field_type not in _VALUE_FIELDS:
        return _Annotation(box, _read_string(raw.FPDFAnnot_GetStringValue, handle, b"V"), "form field")
    name = _read_string(raw.FPDFAnnot_GetFormFieldName, form, handle)
    return _Annotation(box, _read_string(raw.FPDFAnnot_GetFormFieldValue, form, handle), f"form field {name}")


def _read_string(getter: Callable[..., int], *arguments: Any) -> str:
    """Call a PDFium `getter` whose last parameters are a UTF-16 buffer and its size."""
    byte_count = getter(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (byte_count // 2))()
    getter(*arguments, buffer, byte_count)
    return "\n".join(bytes(buffer)[:-2].decode("utf-16-le", "replace").splitlines())


def _list_graphics(page: pypdfium2.PdfPage) -> list[str]:
    """Name the kinds of page object that can show a value which is not text."""
    kinds = set()
    for page_object in page.get_objects():
        if page_object.type == raw.FPDF_PAGEOBJ_IMAGE and min(page_object.get_px_size()) > 2:
            kinds.add("image")
        elif page_object.type == raw.FPDF_PAGEOBJ_PATH and _can_show_value(page_object):
            kinds.add("vector graphic")
        elif page_object.type == raw.FPDF_PAGEOBJ_TEXT and _has_dingbat_font(page_object.raw):
            kinds.add("dingbats, such as check marks, which may appear as letters")
    return sorted(kinds)


def _has_dingbat_font(text_object: Any) -> bool:
    name = ctypes.create_string_buffer(256)
    raw.FPDFFont_GetBaseFontName(raw.FPDFTextObj_GetFont(text_object), name, len(name))
    return any(family in name.value.lower() for family in (b"wingdings", b"webdings", b"dingbats"))


def _can_show_value(path_object: pypdfium2.PdfObject) -> bool:
    """True for a path of the size of a check mark or with many curves, and False for rules and frames."""
    left, bottom, right, top = path_object.get_bounds()
    if all(MIN_MARK_SIZE < extent < MAX_MARK_SIZE for extent in (right - left, top - bottom)):
        return True
    path = path_object.raw
    segment_count = raw.FPDFPath_CountSegments(path)
    return segment_count > MAX_SIMPLE_PATH_SEGMENTS and any(
        raw.FPDFPathSegment_GetType(raw.FPDFPath_GetPathSegment(path, index)) == raw.FPDF_SEGMENT_BEZIERTO
        for index in range(segment_count)
    )
