import io
import os
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.documents.parts import count_parts, read_part
from crew.plan.step import Rename, Step
from crew.step.changes import build_changes, format_diff
from crew.step.checks.mutation import build_mutant
from crew.step.gather import gather_inputs
from crew.step.models import Gate, Skill, StepError
from crew.workspace.files import compute_sha256, decode_text_file, encode_text_file
from crew.workspace.models import Change


def make_step(*targets, **overrides):
    return Step("1", 1, "Title", "Do it", targets, (), **overrides)


def read(workspace, step, char_budget=100, skills=(), **overrides):
    return gather_inputs(step, workspace, char_budget=char_budget, skills=skills, **overrides)


def make_pdf(text):
    content = f"BT /F1 12 Tf 20 50 Td ({text}) Tj ET"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 99]/Contents 4 0 R/Resources<</Font<</F1 5 0 R>>>>>>",
        f"<</Length {len(content)}>>\nstream\n{content}\nendstream",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    body, table = "%PDF-1.4\n", "xref\n0 6\n0000000000 65535 f \n"
    for number, source in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{source}\nendobj\n"
    return f"{body}{table}trailer\n<</Size 6/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n".encode()


def make_docx(text):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(
            "word/document.xml",
            '<w:document xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main">'
            f"<w:body><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:body></w:document>",
        )
    return data.getvalue()


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a", lambda file: None, "does not exist"),
        ("a", lambda file: file.write_bytes(b"\ncaf\xe9"), r"not UTF-8 text \(line 2\)"),
        ("a", lambda file: file.write_bytes("text".encode("utf-16-le")), "UTF-16"),
        ("a", os.mkfifo, "not a file"),
        ("a", os.mkdir, "directory"),
        ("a", lambda file: file.symlink_to(file.parent.parent), "leaves the workspace"),
        ("a", lambda file: file.write_text("x" * 101), "101 characters, over context_char_budget"),
        ("a", lambda file: (file.touch(), os.truncate(file, 10**9)), "1,000,000,000 bytes"),
        ("a.pdf", lambda file: file.write_text("no PDF"), "cannot be read as a document"),
        ("a.docx", lambda file: file.write_text("no DOCX"), "cannot be read as a document"),
        ("a.pdf", lambda file: file.write_bytes(make_pdf("")), "holds no text"),
    ],
)
def test_error_names_unusable_context_file(tmp_path, name, make, message):
    make(tmp_path / f"my {name}")
    with pytest.raises(StepError, match=f"my {name}.*{message}") as error:
        read(tmp_path, make_step("out", context_files=(f"my {name}",)))
    assert error.value.failure.gate is Gate.CONTEXT


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (make_step("folder"), "not a regular file"),
        (make_step("file/a"), "file is a file"),
        (make_step(deletes=("link",)), "is a symlink"),
        (make_step(renames=(Rename("absent", "b"),)), "absent does not exist"),
        (make_step(renames=(Rename("file", "link"),)), "the same file"),
        (make_step(".git/config"), "inside .git"),
        (make_step("a", context_globs=("*.json",)), "no file matches"),
    ],
)
def test_invalid_step_is_rejected(tmp_path, step, message):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("file")
    with pytest.raises(StepError, match=message):
        read(tmp_path, step)


def test_budget_counts_characters_of_context_and_skills_but_not_targets(tmp_path):
    (tmp_path / "a").write_text("\ufeff" + "🙂" * 100)
    (tmp_path / "stale").write_text("x" * 500)
    (tmp_path / "out").write_text("x" * 5000)
    step = make_step("out", context_files=("a", "out"), context_globs=("*",))
    assert [file.path for file in read(tmp_path, step, stale={"stale"}).context] == ["a"]
    with pytest.raises(StepError, match="context_char_budget"):
        read(tmp_path, step, skills=(Skill("s", "", "x"),), stale={"stale"})
    assert len(read(tmp_path, make_step("out", context_globs=("*",), collect="csv")).context) == 2


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.PDF", make_pdf("Founded in 1999")),
        ("a.docx", make_docx("Founded in 1999")),
        ("a.html", b"\xef\xbb\xbf<script>hidden()</script>\r\n<p>Founded in 1999</p>"),
    ],
    ids=["pdf", "docx", "html"],
)
def test_document_is_read_as_text(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    (file,) = read(tmp_path, make_step("out", context_files=(name,)), char_budget=20).context
    assert (file.text.strip(), file.sha) == ("Founded in 1999", compute_sha256(data))


def test_html_that_is_a_target_is_read_as_source(tmp_path):
    (tmp_path / "a.html").write_text("<p>a</p>")
    inputs = read(tmp_path, make_step("a.html", context_files=("a.html",)))
    assert (inputs.context, inputs.originals["a.html"].text) == ((), "<p>a</p>")


@given(st.text("ab \n日", max_size=300).map(lambda text: text * 3), st.integers(1, 120))
def test_parts_fit_budget_and_concatenate_to_document(tmp_path_factory, text, char_budget):
    workspace = tmp_path_factory.mktemp("parts")
    (workspace / "a").write_text(text)
    of = count_parts(len(text), char_budget)
    parts = [read_part(workspace, "a", n, of).text for n in range(1, of + 1)]
    assert "".join(parts) == text
    assert all(min(1, len(text)) <= len(part) <= char_budget for part in parts)


@given(st.text("ab\r\n\ufeff\u2028", max_size=30))
def test_unchanged_text_keeps_its_bytes(text):
    original = decode_text_file("a", text.encode())
    assert encode_text_file(original.text, original) == text.encode()


@pytest.mark.parametrize(
    ("before", "reply", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nc\n", b"\xef\xbb\xbfa\r\nc\r\n"),
        (b"\xef\xbb\xbfa\r\n", "\ufeffb\r\n", b"\xef\xbb\xbfb\r\n"),
        (b"a\r\nb\nc\r\n\nd\r\n", "new\na\nb\nC\n\nd\ne", b"new\r\na\r\nb\nC\r\n\nd\r\ne"),
        (b"a\n", "b\r\n", b"b\n"),
    ],
)
def test_rewrite_keeps_bom_and_line_endings(before, reply, after):
    assert encode_text_file(reply, decode_text_file("a", before)) == after


def test_renamed_target_is_read_from_source_and_identical_file_is_skipped(tmp_path):
    (tmp_path / "old").write_bytes(b"a\r\n")
    (tmp_path / "old").chmod(0o700)
    (tmp_path / "same").write_bytes(b"s\r\n")
    step = make_step("new", "same", renames=(Rename("old", "new"),), deletes=("absent",))
    inputs, files = read(tmp_path, step), {"new": "b\n", "same": "s\n"}
    assert build_changes(step, inputs, files, tmp_path) == [
        Change("old", compute_sha256(b"a\r\n"), None),
        Change("new", None, b"b\r\n", 0o700, renamed_from="old"),
    ]
    diff = "rename from old\nrename to new\n--- a/new\n+++ b/new\n@@ -1 +1 @@\n-a\n+b\n"
    assert format_diff(step, inputs, files) == diff


def test_mutant_imports_but_every_function_raises(tmp_path):
    source = "X = 'é'\ndef f(): return 1\nclass C:\n    def g(self):\n        'Doc.'\n        yield 1\n"
    (tmp_path / "m.py").write_text(source, encoding="utf-8-sig")
    module = {}
    exec(build_mutant(tmp_path, "m.py").content, module)
    assert (module["X"], module["C"].g.__doc__) == ("é", "Doc.")
    generator = module["C"]().g()
    for call in (module["f"], generator.__next__):
        with pytest.raises(NotImplementedError):
            call()


@pytest.mark.parametrize(("name", "text"), [("m.ts", "let a"), ("m.py", "def ("), ("m.py", "X = 1")])
def test_error_names_file_that_cannot_be_mutated(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(StepError, match=name):
        build_mutant(tmp_path, name)
