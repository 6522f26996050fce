import sys

import pytest
from pydantic import ValidationError

from crew.documents.context import convert_file
from crew.documents.parts import read_part
from crew.plan.schema import PlanStep
from crew.workspace.files import FileError
from tests.support.document_factory import DRAW_IMAGE, draw_text, make_pdf


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("option", [None, "cp1252"])
def test_self_describing_text_ignores_the_encoding_option(encoding, option):
    assert convert_file("a.csv", "鉛筆,12\r\n".encode(encoding), option).text == "鉛筆,12\n"


@pytest.mark.parametrize("encoding", ["shift_jis", "gbk", "iso-2022-jp", "utf-16-le"])
@pytest.mark.parametrize("name", ["a.csv", "a.html"])
def test_uncertain_encoding_fails_until_it_is_named(name, encoding):
    data = "品名,12\n".encode(encoding)
    with pytest.raises(FileError, match="--encoding"):
        convert_file(name, data)
    assert convert_file(name, data, encoding).text == "品名,12\n"


@pytest.mark.parametrize("encoding", ["klingon", "base64"])
def test_plan_rejects_unknown_encoding(encoding):
    with pytest.raises(ValidationError, match="not a known text encoding"):
        PlanStep(id=1, title="t", encoding=encoding)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.xls", b"\xd0\xcf\x11\xe0\0", "unsupported binary format .xls\nSave it as XLSX"),
        ("a.xlsx", b"\xd0\xcf\x11\xe0\0", "password-protected"),
        ("a.dat", b"ab\0", "is binary"),
    ],
)
def test_unsupported_format_names_the_remedy(name, data, message):
    with pytest.raises(FileError, match=message):
        convert_file(name, data, "cp1252")


@pytest.mark.parametrize(("suffix", "library"), [("pdf", "pypdfium2"), ("html", "selectolax.lexbor")])
def test_missing_extra_is_named(suffix, library, monkeypatch):
    monkeypatch.delitem(sys.modules, f"crew.documents.{suffix}", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(FileError, match="optional extra `documents`"):
        convert_file(f"a.{suffix}", b"text")


def test_every_part_has_the_warnings_of_its_document(tmp_path):
    (tmp_path / "a.pdf").write_bytes(make_pdf(draw_text(50, 700, "Cover"), DRAW_IMAGE))
    warnings = {read_part(tmp_path, "a.pdf", number, 2).warnings for number in (1, 2)}
    assert warnings == {("scanned page with no text (page 2)",)}
