from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crew.documents.bidi import reorder_glyphs
from crew.documents.context import convert_file
from crew.documents.pdf_layout import Span, lay_out_spans
from crew.workspace.files import FileError
from tests.support.document_factory import DRAW_IMAGE, draw_text, make_pdf


def read_pdf(*contents, **options):
    return convert_file("a.pdf", make_pdf(*contents, **options))


@pytest.mark.parametrize("matrix", ["1 0 0 1 0 0", "0 1 -1 0 800 0"], ids=["upright", "rotated"])
def test_table_drawn_by_column_keeps_rows_and_columns(matrix):
    cells = [(50, 700, "Entry"), (50, 685, "Rent"), (50, 670, "Fee"), (200, 700, "Debit"), (200, 670, "11")]
    cells += [(300, 700, "Credit"), (300, 685, "640")]
    header, rent, fee = read_pdf(
        f"{matrix} cm " + "".join(draw_text(*cell) for cell in cells)
    ).text.splitlines()
    assert (rent.index("640"), fee.index("11")) == (header.index("Credit"), header.index("Debit"))


def test_prose_columns_are_read_one_after_another():
    lines = {(x, n): f"column {x:03} has running text {n:02}" for x in (50, 300) for n in range(12)}
    content = "".join(draw_text(x, 700 - 12 * n, text) for (x, n), text in lines.items())
    assert list(filter(None, read_pdf(content).text.splitlines())) == list(lines.values())


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("BT /F 10 Tf 1.5 Tc 50 700 Td (TOTAL 1234) Tj ET", "TOTAL 1234"),
        ("BT /F 10 Tf 50 700 Td [(tight) -150 (words)] TJ ET", "tight words"),
        (draw_text(50, 700, "10") + draw_text(62, 704, "25", size=6), "10^25"),
    ],
)
def test_spacing_neither_splits_nor_joins_values(content, expected):
    assert read_pdf(content).text.split() == expected.split()


def test_form_values_and_annotations_are_read():
    annotations = [
        "/Subtype/Widget/FT/Tx/T(member)/V(MX-17)/Rect[200 695 300 710]",
        "/Subtype/Widget/FT/Btn/T(a)/V/Yes/AS/Yes/Rect[30 648 42 660]",
        "/Subtype/Widget/FT/Btn/T(b)/V/Off/AS/Off/Rect[30 628 42 640]",
        "/Subtype/Text/Contents(Paid twice)/Rect[400 600 420 620]",
        "/Subtype/Ink/InkList[[1 1 90 90]]/Rect[0 0 90 90]",
    ]
    content = draw_text(50, 700, "Member") + draw_text(50, 650, "Card") + draw_text(50, 630, "Cash")
    file = read_pdf(content, annotations=annotations)
    text = " ".join(file.text.split())
    assert all(expected in text for expected in ("MX-17", "[x] Card", "[ ] Cash", "[annotation] Paid twice"))
    assert file.warnings == ("ink drawing (page 1)",)


def test_unread_content_is_marked_and_reported_by_page():
    check_mark = "50 600 m 53 595 l 60 607 l S\n"
    file = read_pdf(draw_text(50, 700, "Cover") + DRAW_IMAGE + check_mark, *[DRAW_IMAGE] * 3, "")
    assert file.warnings == (
        "image (page 1)",
        "vector graphic (page 1)",
        "scanned page with no text (page 2-4)",
        "page with no text (page 5)",
    )
    assert "[page 2]\n[not read: scanned page with no text]" in file.text


def test_dingbat_font_is_reported():
    data = make_pdf(draw_text(50, 700, "o")).replace(
        b"/Subtype/Type1/BaseFont/Courier", b"/BaseFont/Wingdings".ljust(31)
    )
    assert convert_file("a.pdf", data).warnings[0].startswith("dingbats")


def test_scan_without_text_is_rejected():
    with pytest.raises(FileError, match="holds no text"):
        read_pdf(DRAW_IMAGE, DRAW_IMAGE)


def test_page_limit_is_enforced(monkeypatch):
    monkeypatch.setattr("crew.documents.pdf.MAX_PAGE_COUNT", 1)
    with pytest.raises(FileError, match="2 pages, over the limit of 1"):
        read_pdf("", "")


def test_right_to_left_page_is_in_reading_order():
    unicode_map = {"a": "م", "b": "لا", "c": "س"}
    file = read_pdf(draw_text(50, 700, "640") + draw_text(300, 700, "12.5 abc"), unicode_map=unicode_map)
    assert file.text.split() == ["سلام", "12.5", "640"]


@pytest.mark.parametrize(
    ("visual", "expected"),
    [
        (["1,250.50 ", "שלום עולם"[::-1]], "שלום עולם 1,250.50"),
        (["עולם"[::-1], " AB Ltd ", "שלום"[::-1]], "שלום AB Ltd עולם"),
        (["Customer: ", "שלום עולם"[::-1], ", ref 77"], "Customer: שלום עולם, ref 77"),
        (["(", "עולם"[::-1], ") ", "שלום"[::-1]], "שלום (עולם)"),
    ],
)
def test_mixed_directions_are_reordered(visual, expected):
    assert reorder_glyphs("".join(visual)) == expected


def test_threads_can_read_concurrently():
    texts = [f"Invoice {number}" for number in range(64)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda text: read_pdf(draw_text(50, 700, text)).text.strip(), texts)) == texts


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.floats(-1e6, 1e6), st.floats(0, 99), st.floats(0, 300), st.floats(1, 40))))
def test_layout_keeps_every_span(boxes):
    spans = [Span(f"<{n}>", x, x + width, y, size) for n, (x, y, width, size) in enumerate(boxes)]
    text = lay_out_spans(spans)
    assert all(text.count(span.text) == 1 for span in spans)
