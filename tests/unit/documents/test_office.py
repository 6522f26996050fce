import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crew.documents.context import convert_file
from crew.documents.number_format import format_number
from crew.workspace.files import FileError
from tests.support.document_factory import make_docx, make_package, make_paragraph

CHART = (
    "<ser><tx><v>Sales</v></tx><cat><pt idx='0'><v>Q1</v></pt><pt idx='1'><v>Q2</v></pt></cat>"
    "<val><formatCode>0%</formatCode><pt idx='1'><v>0.25</v></pt></val></ser>"
)


def make_cell(text, properties=""):
    return f"<tc><tcPr>{properties}</tcPr>{make_paragraph(text)}</tc>"


def make_xlsx(*sheets, **related_parts):
    references = "".join(f'<sheet name="S{n}" r:id="s{n}"/>' for n in range(len(sheets)))
    parts = {f"s{n}": ("worksheet", xml) for n, xml in enumerate(sheets)}
    return make_package("xl/workbook.xml", f"<sheets>{references}</sheets>", **parts, **related_parts)


def test_docx_margins_and_notes_are_read():
    data = make_docx(
        '<p><r><t>Due</t><footnoteReference w:id="7"/></r></p>',
        h1=("header", make_paragraph("Acme")),
        h2=("header", make_paragraph("Acme")),
        f=("footer", make_paragraph("IBAN 12")),
        n=("footnotes", f'<footnote w:id="7">{make_paragraph("Net 30")}</footnote>'),
    )
    lines = list(filter(None, convert_file("a.docx", data).text.splitlines()))
    assert lines == [
        "[header]",
        "Acme",
        "[body]",
        "Due[footnote 1]",
        "[footnote 1] Net 30",
        "[footer]",
        "IBAN 12",
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("<del><r><delText>5</delText></r></del><ins><r><t>6</t></r></ins>", "[deleted: 5]6"),
        ("<sdt><sdtPr><alias/></sdtPr><sdtContent><r><t>Oslo</t></r></sdtContent></sdt>", "Oslo"),
        ("<r><instrText>DATE</instrText></r><r><t>May</t></r><r><rPr><vanish/></rPr><t>x</t></r>", "May"),
        ('<r><t>10</t></r><r><rPr><vertAlign w:val="superscript"/></rPr><t>2</t></r>', "10^2"),
        ("<r><ffData><checkBox><checked/></checkBox></ffData><t>Yes</t></r>", "[x]Yes"),
        ('<r><ddList><result val="1"/><listEntry val="A"/><listEntry val="B"/></ddList></r>', "B"),
        ("<f><num><r><t>1</t></r></num><den><r><t>2</t></r></den></f>", "(1)/(2)"),
        (
            f"<AlternateContent><Choice><txbxContent>{make_paragraph('Box')}</txbxContent></Choice>"
            f"<Fallback>{make_paragraph('Box')}</Fallback></AlternateContent>",
            "Box",
        ),
        ('<r><t>Yes</t><ln><headEnd/><tailEnd type="triangle"/></ln></r>', "Yes[not read: arrow]"),
        ("<r><t>Logo</t><drawing><blip/></drawing></r>", "Logo[not read: image]"),
    ],
)
def test_docx_paragraph_content(content, expected):
    assert convert_file("a.docx", make_docx(f"<p>{content}</p>")).text == f"{expected}\n"


def test_docx_table_keeps_empty_and_merged_cells():
    rows = [
        make_cell("A", '<vMerge w:val="restart"/>') + make_cell("B", '<gridSpan w:val="2"/>'),
        make_cell("", "<vMerge/>")
        + make_cell("")
        + f"<sdt><sdtContent>{make_cell('6|4')}</sdtContent></sdt>",
        '<trPr><gridBefore w:val="1"/></trPr>' + make_cell("7"),
    ]
    data = make_docx("<tbl>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</tbl>")
    assert convert_file("a.docx", data).text == "| A | B | ← |\n| ↑ |  | 6\\|4 |\n|  | 7 |  |\n"


def test_docx_list_numbers_are_computed():
    numbering = (
        '<abstractNum abstractNumId="0"><lvl ilvl="0"><start val="4"/><lvlText val="%1."/></lvl>'
        '<lvl ilvl="1"><numFmt val="lowerRoman"/><lvlText val="%1(%2)"/></lvl></abstractNum>'
        '<num numId="1"><abstractNumId val="0"/></num>'
    )
    properties = '<numPr><ilvl val="{}"/><numId val="1"/></numPr>'
    body = "".join(make_paragraph("x", properties.format(level)) for level in (0, 1, 1, 0, 1))
    text = convert_file("a.docx", make_docx(body, n=("numbering", numbering))).text
    assert text.split()[::2] == ["4.", "4(i)", "4(ii)", "5.", "5(i)"]


def test_xlsx_shows_displayed_values_of_every_sheet():
    styles = (
        '<numFmts><numFmt numFmtId="164" formatCode="00000"/></numFmts>'
        '<cellXfs><xf/><xf numFmtId="164"/><xf numFmtId="14"/></cellXfs>'
    )
    first = (
        '<sheetData><row><c t="s"><v>0</v></c><c r="XFD1" s="1"><v>42</v></c></row>'
        '<row r="900000"><c r="B900000" s="2"><f>TODAY()</f><v>45000</v></c></row></sheetData>'
        '<mergeCells><mergeCell ref="A1:B1"/></mergeCells>'
    )
    second = '<sheetData><row><c t="b"><v>1</v></c><c><f>SUM(A1:A2)</f><v/></c></row></sheetData>'
    strings = "<si><r><t>Zip</t></r><rPh><t>phonetic</t></rPh></si>"
    file = convert_file(
        "a.xlsx", make_xlsx(first, second, y=("styles", styles), z=("sharedStrings", strings))
    )
    assert list(filter(None, file.text.splitlines())) == [
        "[sheet S0]",
        "| Zip | ← | 00042 |",
        "|  | 2023-03-15 |  |",
        "[sheet S1]",
        "| TRUE | [not read: formula with no stored result, =SUM(A1:A2)] |",
    ]
    assert file.warnings == ("formula with no stored result (sheet S1)",)


@pytest.mark.parametrize(
    ("stored", "format_code", "expected"),
    [
        ("0.30000000000000004", "General", "0.3"),
        ("1234567890123", "General", "1234567890123"),
        ("0.1234", "0.0%", "12.3%"),
        ("2.675", "0.00", "2.68"),
        ("-1234.5", "#,##0.00 [$€-407]", "-1,234.50 €"),
        ("-5", r"_($* #,##0.00_);_($* \(#,##0.00\)", "$(5.00)"),
        ("-5", "0;[Red]0", "-5"),
        ("0", '0;-0;"-"??', "-"),
        ("7", ";;;", "7"),
        ("5551234567", "[<=9999999]###-####;(###) ###-####", "(555) 123-4567"),
        ("1", r"\1\.0#", "1.01"),
        ("1234567", '0.0,,"M"', "1.2M"),
        ("12345", "0.00E+00", "1.23E+04"),
        ("1.5", "# ?/?", "1 1/2"),
        ("45000.75", "dd/mm/yyyy h:mm AM/PM", "15/03/2023 6:00 PM"),
        ("45000", "[$-409]ddd d mmmm yy;@", "Wed 15 March 23"),
        ("45000", '[$-411]ggge"年"m"月"', "2023-03-15"),
        ("1.5", "[h]:mm", "36:00"),
    ],
)
def test_number_formats(stored, format_code, expected):
    assert format_number(stored, format_code) == expected


def test_1904_date_system():
    assert format_number("1", "yyyy-mm-dd", is_1904=True) == "1904-01-02"


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.floats(), st.text('0#?.,;%/"\\[]$<=E+-ymdhs@_* ', max_size=12))
def test_any_number_format_returns_text(value, format_code):
    assert format_number(repr(value), format_code)


def test_pptx_reads_groups_tables_charts_and_notes_in_slide_order():
    shapes = (
        f"<grpSp><grpSp><sp><txBody>{make_paragraph('Grouped')}</txBody></sp></grpSp></grpSp>"
        f'<graphicFrame><tbl><tr>{make_cell("A")}<tc hMerge="1"/><tc/></tr></tbl></graphicFrame>'
        '<graphicFrame><chart r:id="c"/></graphicFrame><pic><blip/></pic>'
    )
    data = make_package(
        "ppt/presentation.xml",
        '<sldIdLst><sldId id="1" r:id="b"/><sldId id="2" r:id="a"/></sldIdLst>',
        a=("slide", f"<cSld><spTree>{shapes}</spTree></cSld>"),
        b=("slide", ""),
        c=("chart", CHART),
        n=("notesSlide", f"<cSld><spTree><sp>{make_paragraph('Spoken')}</sp></spTree></cSld>"),
    )
    file = convert_file("a.pptx", data)
    assert list(filter(None, file.text.partition("[slide 2]")[2].splitlines())) == [
        *("Grouped", "| A | ← |  |", "[chart]", "|  | Sales |", "| Q1 |  |", "| Q2 | 25% |"),
        *("[not read: image]", "[notes] Spoken"),
    ]
    assert file.warnings == ("image (slide 2)",)


def test_zip_bomb_is_rejected():
    with pytest.raises(FileError, match="limit of 64,000,000 bytes"):
        convert_file("a.docx", make_docx(" " * 64_000_000))


def test_sparse_sheet_over_the_cell_limit_is_rejected():
    columns = [
        a + b + c for a in "ABCD" for b in "ABCDEFGHIJKLMNOPQRSTUVWXYZ" for c in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    ]
    rows = "".join(f'<row><c r="{column}{n}"><v>1</v></c></row>' for n, column in enumerate(columns, 1))
    with pytest.raises(FileError, match="limit of 5,000,000 table cells"):
        convert_file("a.xlsx", make_xlsx(f"<sheetData>{rows}</sheetData>"))
