import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.plan.step import Step
from crew.step.models import Attempt, Gate, Inputs, ReplyFormat, StepError
from crew.step.reply.fences import format_fenced
from crew.step.validate import validate_attempt
from crew.workspace.models import TextFile

MODULE = '''"""Shapes."""

import math

SIDES = 4


@cache
def area(r):
    """Of a circle."""
    return math.pi * r * r


class Box:
    """A box."""

    def volume(self):
        return 1

    def faces(self):
        return 6


if __name__ == "__main__":
    print(area(1))
'''


def validate_reply(step, inputs, attempt, earlier=()):
    result = validate_attempt(step, inputs, attempt, earlier)
    if result.failure:
        raise StepError(result.failure.gate, result.failure.cause, result.failure.detail)
    return result.files


def read(
    reply,
    *targets,
    old=None,
    instructions="Write the files.",
    form=ReplyFormat.WHOLE,
    schema=None,
    context=(),
    **more,
):
    step = Step("1", 1, "A step", instructions, targets or ("a.py",), (), output_schema=schema)
    originals = {path: TextFile(path, text, "") for path, text in (old or {}).items()}
    return validate_reply(step, Inputs(context, originals), Attempt(reply, form=form, **more))


def get_rejection(*args, **options):
    with pytest.raises(StepError) as caught:
        read(*args, **options)
    assert caught.value.failure.gate is Gate.REPLY
    return f"{caught.value.failure.cause}\n{caught.value.failure.detail}"


def build_envelope(**files):
    return json.dumps({"files": [{"path": f"{name}.py", "content": text} for name, text in files.items()]})


@pytest.mark.parametrize(
    "form",
    [ReplyFormat.WHOLE, ReplyFormat.EDITS, ReplyFormat.ENVELOPE, ReplyFormat.BLOCKS, ReplyFormat.DEFINITIONS],
)
@pytest.mark.parametrize(
    "reply",
    [
        "a.py\n```\nX = 1\n```",
        "**`./a.py`:**\n\n```python\nX = 1\n```\n",
        "### File: a.py\r\n~~~\r\nX = 1\r\n~~~\r\n",
        '```python title="a.py"\nX = 1\n```',
        "```\na.py\nX = 1\n```",
        "Sure!\n```python\nX = 1\n```\nRun a.py so:\n```bash\npython a.py\n```",
        "1. Write it:\n   ```python\n   X = 1\n   ```",
        "<think>```\nno\n```</think>\n```\nX = 1\n```",
        "a.py\n```python\nX = 1\n",
        "a.py\n```\nX = 1\n```\na.py\n```\nX = 1\n```",
        build_envelope(a="X = 1\n"),
        format_fenced(build_envelope(a="X = 1\n"), "json"),
    ],
)
def test_whole_file_is_accepted_in_every_form(reply, form):
    assert read(reply, form=form, old={"a.py": "X = 0\n"}) == {"a.py": "X = 1\n"}


@pytest.mark.parametrize(
    ("reply", "error_text"),
    [
        ("", "empty"),
        ("I cannot do that.", "no content for a.py"),
        ("a.py\n```\n```", "empty"),
        ("a.py\nUNCHANGED", "does not exist"),
        ("a.py\n```\nX = 1\n```\n../b.py\n```\nY = 1\n```", "../b.py is not a target"),
        ("a.py\n```\nX = 1\n```\na.py\n```\nX = 2\n```", "more than one version"),
        ("a.py\n```\nX = 1\ndef (\n```", "line 2: def ("),
        ("a.py\n```\nreturn 1\n```", "outside function"),
        ("a.py\n```\nX = 1\n# ... rest of the code ...\n```", "placeholder"),
        (build_envelope(a=None), '"content"'),
        (build_envelope(a="X = '\ud83d'"), "surrogate"),
    ],
)
def test_bad_reply_is_rejected_with_its_reason(reply, error_text):
    assert error_text in get_rejection(reply)


def test_cut_reply_is_rejected_even_if_it_parses():
    assert "shorter" in get_rejection("a.py\n```\nX = 1", cut=True)


@pytest.mark.parametrize(("path", "text"), [("a.json", "{'a': 1}"), ("a.toml", "a = "), ("a.yml", "a: [")])
def test_data_must_parse_unless_it_did_not_before(path, text):
    assert "does not parse" in get_rejection(format_fenced(text), path)
    assert read(format_fenced(text), path, old={path: text + text}) == {path: text + "\n"}


def test_yaml_may_have_tags_and_a_package_marker_may_be_empty():
    assert read(format_fenced("a: !Ref b\n"), "a.yaml") == {"a.yaml": "a: !Ref b\n"}
    assert read(format_fenced(""), "p/__init__.py") == {"p/__init__.py": ""}


@pytest.mark.parametrize("content", ["b.py\nUNCHANGED", "`b.py`: UNCHANGED", "b.py\n```\nUNCHANGED\n```"])
def test_unchanged_returns_the_original(content):
    files = read(f"{content}\n\na.py\n```\nX = 1\n```", "a.py", "b.py", old={"b.py": "Y = 1"})
    assert files == {"a.py": "X = 1\n", "b.py": "Y = 1"}


def test_echo_of_a_context_file_is_ignored_and_a_change_to_it_rejected():
    context = (TextFile("t.py", "T = 1\n", ""),)
    assert read(build_envelope(a="X = 1\n", t="T = 1\n"), context=context) == {"a.py": "X = 1\n"}
    assert "t.py is not a target" in get_rejection(build_envelope(a="X = 1\n", t="T = 2\n"), context=context)


@pytest.mark.parametrize("inner", ["```sh\nls\n```", "```\nls\n```"])
def test_markdown_keeps_inner_fences_as_long_as_the_outer(inner):
    text = f"# Use\n\n{inner}\n\nThen:\n{inner}\n"
    reply = f"a.md\n```markdown\n{text}```\n\nb.md\n```\nB\n\n```\nc.md\n```\nC\n```"
    assert read(reply, "a.md", "b.md", "c.md") == {"a.md": text, "b.md": "B\n\n", "c.md": "C\n"}


def test_markdown_whose_end_is_unclear_is_rejected():
    assert "four backticks" in get_rejection("a.md\n```\nRun this\n```\nls\n```\nDone\n```", "a.md")


def test_json_target_may_itself_list_files():
    text = '{"files": [{"path": "x", "content": "y"}]}\n'
    assert read(format_fenced(text, "json"), "a.json") == {"a.json": text}


LINES = ["```", "````x", "~~~", "b.md", "a.md", "", "  ```", "UNCHANGED", "<think>", "é\u2028\\n", "Use:"]


@given(st.lists(st.sampled_from(LINES)), st.lists(st.sampled_from(LINES)))
def test_content_round_trips(first, second):
    files = {"a.md": "\n".join(["A", *first, ""]), "b.md": "\n".join(["B", *second, ""])}
    assert (
        read("\n".join(f"{path}\n{format_fenced(text)}\n" for path, text in files.items()), *files) == files
    )


@given(st.lists(st.sampled_from([*LINES, "{", '{"files": [{}]}', "<<<<<<< SEARCH", "=======", "\0"])))
def test_any_reply_returns_targets_or_error(lines):
    try:
        assert list(read("\n".join(lines), "a.md", old={"a.md": "old\n"})) == ["a.md"]
    except StepError as error:
        assert error.failure.gate is Gate.REPLY


YEAR = {"type": "object", "properties": {"year": {"type": "integer"}}, "required": ["year"]}


def test_document_must_fit_its_schema():
    assert read(format_fenced('{"year": 1}'), "a.json", schema=YEAR) == {"a.json": '{"year": 1}\n'}
    assert "$.year" in get_rejection('{"year": "soon"}', "a.json", schema=YEAR)
    assert "NaN" in get_rejection('{"year": NaN}', "a.json", schema=YEAR)


def test_reference_outside_the_schema_is_not_followed(tmp_path):
    (tmp_path / "any.json").write_text("{}")
    with pytest.raises(StepError, match=r"\$ref"):
        read("{}", "a.json", schema={"$ref": (tmp_path / "any.json").as_uri()})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MODULE.replace("import math\n", ""), "still uses math"),
        (MODULE.replace("def area", "def size"), "still uses area"),
        (MODULE.replace("return 6", "...  \n        # rest of the code"), "placeholder"),
        (MODULE.replace("4", "4\0"), "NUL"),
    ],
)
def test_guards_reject_regardless_of_instructions(text, message):
    assert message in get_rejection(
        format_fenced(text), old={"a.py": MODULE}, instructions="Rename area to size, and remove faces."
    )


@pytest.mark.parametrize("separator", [": ", "\t", " | ", " ", "→"])
def test_numbered_lines_are_rejected(separator):
    numbered = "".join(f"{number:>3}{separator}line\n" for number in range(1, 6))
    assert "numbered" in get_rejection(format_fenced(numbered), "a.txt", old={"a.txt": "line\n" * 5})
    assert read(format_fenced(numbered), "a.tsv") == {"a.tsv": numbered}


GUIDE = "# Setup\nUse port 8080.\n\nDone.\n"
HUNK = "@@ -7,9 +7,9 @@\n # Setup\n-Use port 8080.\n+Use port 9090.\n\n Done.\n"
HEADER = "diff --git a/a.md b/a.md\nindex 12..34 100644\n--- a/a.md\n+++ b/a.md\n"


@pytest.mark.parametrize(
    "reply",
    [
        HEADER + HUNK,
        format_fenced(HEADER + HUNK),
        f"a.md\n{format_fenced(HUNK)}",
        format_fenced(HUNK.partition("\n")[2], "diff"),
    ],
)
def test_unified_diff_is_applied_as_edits(reply):
    assert read(reply, "a.md", old={"a.md": GUIDE}) == {"a.md": GUIDE.replace("8080", "9090")}


def test_diff_is_content_only_of_a_patch_file():
    reply = json.dumps({"files": [{"path": "a.md", "content": HEADER + HUNK}]})
    assert "is a diff" in get_rejection(reply, "a.md", old={"a.md": GUIDE})
    assert "no context" in get_rejection(
        format_fenced("@@ -1,0 +2 @@\n+More.\n"), "a.md", old={"a.md": GUIDE}
    )
    assert read(format_fenced(HEADER + HUNK, "diff"), "fix.patch") == {"fix.patch": HEADER + HUNK}


def test_final_newline_is_kept():
    assert read(build_envelope(a="X = 2"), old={"a.py": "X = 1\n"}) == {"a.py": "X = 2\n"}


@pytest.mark.parametrize(
    ("path", "header", "function", "footer"),
    [
        ("a.js", "import x from 'x'\n", "export function {0}() {{\n  return {1}\n}}\n", ""),
        ("a.ts", "", "const {0} = (): number => {{\n  return {1}\n}}\n", ""),
        ("a.go", "package a\n", "func (t *T) {0}() int {{\n\treturn {1}\n}}\n", ""),
        ("a.rs", "impl T {\n", "    fn {0}(&self) -> u8 {{\n        {1}\n    }}\n", "}\n"),
        ("A.java", "class A {\n", "  int {0}() {{\n    return {1};\n  }}\n", "}\n"),
        ("a.c", "#include <a.h>\n", "int *{0}(void) {{\n  return {1};\n}}\n", ""),
        ("a.cpp", "namespace n {\n", "int {0}() {{\n  return {1};\n}}\n", "}\n"),
        ("A.cs", "class A\n{\n", "  int {0}()\n  {{\n    return {1};\n  }}\n", "}\n"),
        ("a.rb", "class A\n", "  def {0}\n    {1}\n  end\n", "end\n"),
    ],
)
def test_definitions_merge_in_every_language(path, header, function, footer):
    def build_source(**values):
        return header + "\n".join(function.format(*item) for item in values.items()) + footer

    old = {path: build_source(one=1, two=2, three=3)}
    files = read(format_fenced(build_source(two=7, four=4)), path, old=old, form=ReplyFormat.DEFINITIONS)
    assert files == {path: build_source(one=1, two=7, three=3, four=4)}


@pytest.mark.parametrize(
    ("reply", "old", "new"),
    [
        ("def area(r):\n  return 3\n", '    """Of a circle."""\n    return math.pi * r * r', None),
        ("class Box:\n    ...\n    def faces(self):\n        return 8\n", "return 6", "return 8"),
        ("import math\nimport re\n", "import math\n", "import math\nimport re\n"),
        (
            "from __future__ import annotations\n",
            '"""Shapes."""\n',
            '"""Shapes."""\nfrom __future__ import annotations\n',
        ),
        ("SIDES = 5\n", "SIDES = 4", "SIDES = 5"),
        ("# Why.\ndef g():\n    pass\n", "if __name__", "# Why.\ndef g():\n    pass\n\n\nif __name__"),
        (MODULE.replace("SIDES = 4", "SIDES = 4  # note"), "SIDES = 4", "SIDES = 4  # note"),
    ],
)
def test_definitions_replace_only_those_of_same_name(reply, old, new):
    expected = MODULE.replace(old, new or '  """Of a circle."""\n  return 3')
    assert read(format_fenced(reply), old={"a.py": MODULE}, form=ReplyFormat.DEFINITIONS) == {
        "a.py": expected
    }


def test_class_comments_survive_repeated_class_line():
    old = "class A(B):\n    # Why.\n\n    x = 1\n\n    def f(self):\n        return 1\n"
    reply = format_fenced("class A(C):\n    def f(self):\n        return 2\n")
    expected = old.replace("(B)", "(C)").replace("return 1", "return 2")
    assert read(reply, old={"a.py": old}, form=ReplyFormat.DEFINITIONS) == {"a.py": expected}


def test_reply_without_the_fields_of_a_class_is_not_the_whole_file():
    old, method = "class A:\n    x: int\n", "    def f(self):\n        return 1\n"
    reply = format_fenced(f"class A:\n{method}")
    assert read(reply, old={"a.py": old}, form=ReplyFormat.DEFINITIONS) == {"a.py": f"{old}\n{method}"}


def test_changed_unnamed_statement_is_not_duplicated():
    old = {"a.py": "def f():\n    return 1\n\n\nregister(f)\n"}
    whole = old["a.py"].replace("(f)", "(f, 2)")
    assert read(format_fenced(whole), old=old, form=ReplyFormat.DEFINITIONS) == {"a.py": whole}
    assert "not clear" in get_rejection(
        format_fenced("register(f, 2)\n"), old=old, form=ReplyFormat.DEFINITIONS
    )
    assert "not clear" in get_rejection(
        format_fenced("a = 3\n"), old={"a.py": "a = 1; b = 2\n"}, form=ReplyFormat.DEFINITIONS
    )


@given(st.permutations(range(6)), st.integers(1, 6))
def test_any_choice_of_definitions_changes_just_those(order, count):
    def build_function(n, changed):
        return f"def f{n}():\n    return {n + 10 * changed}\n"

    def build_module(changed):
        return "import os\n" + "".join(f"\n# Note {n}.\n{build_function(n, n in changed)}" for n in range(6))

    reply = format_fenced("".join(build_function(n, True) for n in order[:count]))
    assert read(reply, old={"a.py": build_module(())}, form=ReplyFormat.DEFINITIONS) == {
        "a.py": build_module(order[:count])
    }


def test_method_outside_its_class_is_rejected():
    reply = format_fenced("def faces(self):\n    return 8\n")
    assert "belongs to a class" in get_rejection(reply, old={"a.py": MODULE}, form=ReplyFormat.DEFINITIONS)


def test_edits_are_read_from_json_or_blocks():
    blocks = format_fenced("<<<<<<< SEARCH\n        return 6\n=======\n        return 8\n>>>>>>> REPLACE\n")
    for reply in (blocks, json.dumps({"edits": [{"old": "return 6", "new": "return 8"}]})):
        assert read(reply, old={"a.py": MODULE}) == {"a.py": MODULE.replace("return 6", "return 8")}


def test_document_accepts_surrogate_pair_but_not_lone_surrogate():
    for half in (r'{"a": ["\ud83d"]}', r'{"\ude00": 1}'):
        assert "surrogate" in get_rejection(half, "a.json", schema={})
    for whole in (r'{"a": "\ud83d\ude00"}', r'{"a": "\\ud83d"}'):
        assert read(whole, "a.json", schema={}) == {"a.json": f"{whole}\n"}
