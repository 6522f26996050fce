import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.step.models import StepError
from crew.step.reply.edits import Edit, apply_edits
from crew.workspace.diff import format_unified_diff

LINES = st.lists(
    st.sampled_from(["x = 1\n", "max = 10\n", "    x = 1\n", "        x = 1\n", "\n", "if x:\n", "é\n"]),
    min_size=1,
    max_size=12,
)


@given(LINES, st.data())
def test_edit_applies_at_intended_offset_or_is_rejected(lines, data):
    start = data.draw(st.integers(0, len(lines) - 1))
    end = data.draw(st.integers(start + 1, len(lines)))
    before, old, after = "".join(lines[:start]), "".join(lines[start:end]), "".join(lines[end:])
    if data.draw(st.booleans()) and old.strip():  # as JSON edits come: with no line end
        old, after = old[:-1], "\n" + after
    try:
        result = apply_edits("a", before + old + after, [Edit(old, "NEW")])
    except StepError as error:
        assert "places" in error.failure.cause
    else:
        assert result == before + "NEW" + after


@given(st.permutations(range(12)), st.integers(1, 12))
def test_edits_apply_to_the_original_in_any_order(order, count):
    edits = [Edit(f"line {n}", f"line {n + 1}") for n in order[:count]]
    result = apply_edits("a", "".join(f"line {n}\n" for n in range(12)), edits)
    assert result == "".join(f"line {n + (n in order[:count])}\n" for n in range(12))


@given(st.integers(1, 8))
def test_omitted_indentation_is_restored(depth):
    pad = " " * depth
    text = f"top\n{pad}if a:  \n{pad}  b\nend\n"
    assert apply_edits("a", text, [Edit("if a:\n  b", "c\n\nd")]) == f"top\n{pad}c\n\n{pad}d\nend\n"


def test_new_lines_follow_the_indentation_of_the_line_they_replace():
    text = "if a:\n    b = 1\n"
    for new in ("if c:\n    d", "if c:\n        d"):
        assert apply_edits("a", text, [Edit("b = 1", new)]) == "if a:\n    if c:\n        d\n"
    with pytest.raises(StepError, match="how far to indent"):
        apply_edits("a", text, [Edit("b = 1", "b = 2\nc = 3")])


@pytest.mark.parametrize(
    ("edits", "error_text"),
    [
        ([Edit("x = 1", "y")], "does not contain"),
        ([Edit("a a", "b")], "2 places"),
        ([Edit("max = 10", "y"), Edit("10\na", "z")], "overlap"),
        ([Edit("max", "max")], "as it was"),
    ],
)
def test_edit_without_unique_match_is_rejected(edits, error_text):
    with pytest.raises(StepError, match=error_text):
        apply_edits("a", "max = 10\na a a\n", edits)


@pytest.mark.parametrize(("before", "after"), [("a\nb", "a\nc"), (None, "a\u2028b\n"), ("a\n", None)])
def test_git_applies_a_diff(tmp_path, before, after):
    file = tmp_path / "f.txt"
    if before is not None:
        file.write_text(before, encoding="utf-8")
    subprocess.run(
        ["git", "apply"], input=format_unified_diff("f.txt", before, after).encode(), cwd=tmp_path, check=True
    )
    assert (file.read_text(encoding="utf-8") if file.exists() else None) == after


def test_diff_of_similar_lines_is_minimal():
    half = "a\nb\n" * 500
    diff = format_unified_diff("f", half * 2, f"{half}c\n{half}", 1)
    assert diff == "--- a/f\n+++ b/f\n@@ -1000,2 +1000,3 @@\n b\n+c\n a\n"


@given(LINES, LINES, st.integers(0, 3))
def test_diff_turns_the_old_text_into_the_new(before, after, context):
    result, at = [], 0
    for line in format_unified_diff("f", "".join(before), "".join(after), context).splitlines(keepends=True)[
        2:
    ]:
        if hunk := re.match(r"@@ -(\d+)(,0)?", line):
            start = int(hunk[1]) - (not hunk[2])
            result, at = result + before[at:start], start
            continue
        if line[0] in " -":
            assert before[at] == line[1:]
            at += 1
        if line[0] in " +":
            result.append(line[1:])
    assert result + before[at:] == after
