"""The gates on deletions, assertions, copying errors and suppressions."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.plan.step import Allowance, Check, Step
from crew.step.models import Attempt, FlagKind, Inputs, ReplyFormat, Ruling, Verdict
from crew.step.reply.fences import format_fenced
from crew.step.validate import validate_attempt
from crew.workflow.job import Job
from crew.workspace.models import TextFile
from tests.unit.step.test_validate import MODULE

NO_FACES = MODULE.replace("\n    def faces(self):\n        return 6\n", "").replace("return 1", "return 2")
GUIDE = "# Guide\n\nIntro text.\n\n## Install\n\nRun setup.\n\n### Linux\n\nUse apt.\n\n## Use\n\nOpen it.\n"
TEST = "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n    assert add(0, 0) == 0\n"


def make_step(path, instructions="Fix the bug.", program="pytest", **fields):
    return Step("1", 1, path, instructions, (path,), (Check((program,), program),), **fields)


def validate_reply(step, before, reply, earlier=(), is_audited=False, **fields):
    originals = {step.targets[0]: TextFile(step.targets[0], before, "")} if before else {}
    attempt = Attempt(reply, **fields)
    return validate_attempt(step, Inputs(originals=originals), attempt, earlier, is_audited=is_audited)


def get_rulings(path, before, after, instructions="Fix the bug.", **fields):
    attempt = validate_reply(make_step(path, instructions, **fields), before, format_fenced(after))
    assert attempt.files, attempt.failure
    return {flag.ruling for flag in attempt.flags}


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("a.py", MODULE, NO_FACES),
        ("faces.py", MODULE, NO_FACES),
        ("a.py", MODULE, MODULE.replace('    """Of a circle."""\n', "")),
        ("a.py", MODULE, MODULE.replace("return 6", "pass")),
        ("a.py", MODULE, MODULE.replace("@cache\n", "")),
        ("a.py", MODULE, MODULE[: MODULE.index("if __name__")]),
        (
            "a.py",
            MODULE,
            MODULE.replace("faces(self):\n        return 6", "edges(self):\n        yield from range(12)"),
        ),
        ("a.go", "package a\nfunc f() {\n\tlock()\n\tg()\n}\n", "package a\nfunc f() {\n\tg()\n}\n"),
        ("a.md", GUIDE, GUIDE.replace("Use apt.\n", "")),
        ("a.md", "One two three four. " * 9 + "\n", "One two three four.\n"),
        ("a.csv", "id,name\n1,ash\n2,elm\n3,oak\n", "id,name\n1,Ash\n3,oak\n"),
        ("a.txt", "alpha\nbeta\n", "gamma\n"),
        ("a.md", "最初の段落です。\n\n二番目の段落です。\n", "最初の段落でした。\n"),
    ],
)
def test_unnamed_deletion_is_returned(path, before, after):
    assert get_rulings(path, before, after, f"Fix {path}.") == {Ruling.RETURNED}
    assert get_rulings(path, before, after, allow=(Allowance.DELETIONS,)) == {Ruling.ALLOWED}


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("a.py", MODULE, MODULE.replace("SIDES = 4\n", "") + "SIDES = 4\n"),
        ("a.py", MODULE, MODULE.replace("faces", "get_faces")),
        ("a.py", "x = f(\n    first,\n    second,\n)\n", "x = f(first, second)\n"),
        ("a.py", "def f():\n    pass\n", "def f():\n    return 1\n"),
        ("a.md", "The cat sleeps.\nThe dog barks loudly.\n", "Die Katze schläft.\nDer Hund bellt.\n"),
        ("a.md", "The cat sleeps on\nthe warm mat.\n", "The cat sleeps on the warm mat.\n"),
    ],
)
def test_move_rename_reformat_and_translation_are_not_flagged(path, before, after):
    assert not get_rulings(path, before, after)


@pytest.mark.parametrize("template", ["Remove {}.", "Entferne {}.", "{}を削除してください"])
@pytest.mark.parametrize(
    ("path", "before", "after", "name"),
    [
        ("a.py", MODULE, NO_FACES, "faces"),
        ("a.py", MODULE, MODULE[: MODULE.index("class")] + MODULE[MODULE.index("if __") :], "Box"),
        ("a.rs", "/// Old.\n#[inline]\nfn old() {\n    g();\n}\nfn f() {}\n", "fn f() {}\n", "old"),
        ("a.js", "function f() {\n  console.log(a)\n  g()\n}\n", "function f() {\n  g()\n}\n", "console.log"),
        ("a.md", GUIDE, "# Guide\n\nIntro text.\n\n## Use\n\nOpen it.\n", "Install"),
        ("a.yml", "web:\n  port: 1\ncache:\n  size: 2\n", "web:\n  port: 1\n", "cache"),
    ],
)
def test_named_deletion_is_accepted_in_any_language(template, path, before, after, name):
    assert get_rulings(path, before, after, template.format(name)) == {Ruling.NAMED}
    assert get_rulings(path, before, after, template.format("X")) == {Ruling.RETURNED}


def test_naming_a_function_does_not_cover_a_part_of_it():
    after = MODULE.replace('    """Of a circle."""\n', "")
    assert get_rulings("a.py", MODULE, after, "Fix area().") == {Ruling.RETURNED}


def test_keyword_or_base_class_does_not_name_a_definition():
    before = "package a\ntype Render interface {\n\tDraw() error\n}\nvar x = 1\n"
    assert get_rulings("a.go", before, "package a\nvar x = 1\n", "Check the interface.") == {Ruling.RETURNED}


def test_unused_import_may_go_except_from_a_package_interface():
    before, after = "import os\nimport re\nX = re.I\n", "import re\nX = re.I\n"
    assert get_rulings("a.py", before, after) == {Ruling.UNUSED}
    assert get_rulings("p/__init__.py", before, after) == {Ruling.RETURNED}


def test_repeated_deletion_needs_the_auditors_pass():
    step = make_step("a.py")
    first = validate_reply(step, MODULE, format_fenced(NO_FACES), is_audited=True)
    assert "    def faces(self):\n        return 6" in first.failure.detail
    second = validate_reply(step, MODULE, format_fenced(NO_FACES), [first])
    assert second.failure is None
    job = Job(step).with_new_attempt(first).with_new_attempt(second)
    assert "no auditor" in job.failure.cause and "crew apply" in job.failure.detail
    assert job.with_attempt(verdict=Verdict(True)).failure is None
    assert validate_reply(step, MODULE, format_fenced(NO_FACES.replace("SIDES = 4", "")), [first]).failure


def test_minor_deletion_goes_to_the_auditor_at_once_if_there_is_one():
    before = "def f(a):\n    if a:\n        log(a, 1)\n    return a + 1\n"
    reply = format_fenced("def f(a):\n    return a + 2\n")
    assert validate_reply(make_step("a.py"), before, reply).failure
    audited = validate_reply(make_step("a.py"), before, reply, is_audited=True)
    assert (audited.failure, [flag.ruling for flag in audited.flags]) == (None, [Ruling.AUDIT])


def test_edit_states_its_own_deletion_but_not_that_of_its_base():
    step = make_step("a.py")
    reply = json.dumps({"edits": [{"old": "SIDES = 4\n", "new": ""}]})
    assert [flag.ruling for flag in validate_reply(step, MODULE, reply).flags] == [Ruling.EDIT]
    first = validate_reply(step, MODULE, format_fenced(NO_FACES))
    second = validate_reply(step, MODULE, reply, [first], form=ReplyFormat.EDITS, shows_previous=True)
    assert [flag.ruling for flag in second.flags] == [Ruling.EDIT, Ruling.AUDIT]


def test_content_moved_to_another_target_is_not_deleted():
    step = replace(make_step("a.md"), targets=("a.md", "b.md"))
    head, _, tail = GUIDE.partition("## Use")
    attempt = validate_reply(
        step, GUIDE, f"a.md\n{format_fenced(head)}\nb.md\n{format_fenced('## Use' + tail)}"
    )
    assert (attempt.failure, attempt.flags) == (None, ())


def test_document_that_drops_keys_is_returned_unless_regenerated():
    step = make_step("a.json", output_schema={"type": "object"})
    before = '{"name": "a", "port": 80, "hosts": ["b", "c"]}'
    assert validate_reply(step, before, '{"name": "a", "port": 81}').failure
    assert not validate_reply(step, before, json.dumps(json.loads(before), indent=4)).failure
    inputs = Inputs(originals={"a.json": TextFile("a.json", before, "")}, regenerated=("a.json",))
    assert not validate_attempt(step, inputs, Attempt("{}")).failure


@pytest.mark.parametrize(
    ("old", "new", "kinds"),
    [
        ("A box.", "A bax.", {FlagKind.COPY_ERROR}),
        ("Of a circle.", "Of a circel.", {FlagKind.COPY_ERROR}),
        ("return 6", "return 6  # " + "!" * 30, {FlagKind.COPY_ERROR}),
        ("return 6", "return 6  # " + "-" * 30, set()),
        ('"""A box."""', "'''A box.'''", set()),
    ],
)
def test_rename_that_miscopies_text_is_returned(old, new, kinds):
    reply = format_fenced(MODULE.replace("area", "size").replace(old, new))
    attempt = validate_reply(make_step("a.py", "area を size に改名"), MODULE, reply)
    assert {flag.kind for flag in attempt.flags} == kinds and bool(attempt.failure) == bool(kinds)


@pytest.mark.parametrize("new", ["== 6", "!= 5", "== 5 or True", "is not None"])
def test_changed_assertion_is_returned_even_as_an_edit(new):
    reply = json.dumps({"edits": [{"old": "== 5", "new": new}]})
    attempt = validate_reply(make_step("test_a.py", "Fix add or 5 is not 6."), TEST, reply, is_audited=True)
    assert "assert add(2, 3) == 5" in attempt.failure.detail


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    assert", "    return\n    assert"),
        ("    assert f(a)", "    if False:\n        assert f(a)"),
        ("    assert f(a)", "    try:\n        assert f(a)\n    except Exception:\n        pass"),
        ("[1, 2]", "[1, 3]"),
    ],
)
def test_bypassed_assertion_or_changed_parameter_is_returned(old, new):
    before = '@pytest.mark.parametrize("a", [1, 2])\ndef test_f(a):\n    assert f(a)\n'
    assert get_rulings("test_a.py", before, before.replace(old, new)) == {Ruling.RETURNED}
    assert not get_rulings("test_a.py", before, before.replace("2]", "2, 3]"))


def test_ordinary_word_skip_does_not_permit_a_marker():
    after = TEST.replace("def test", "@pytest.mark.skip\ndef test")
    assert get_rulings("test_a.py", TEST, after, "Do not skip any test.") == {Ruling.REJECTED}


def test_requested_rename_and_new_assertion_change_no_assertion():
    after = TEST.replace(" add", " plus") + "    assert plus(1, 1) == 2\n"
    assert not get_rulings("test_a.py", TEST, after, "Rename add to plus.")


@pytest.mark.parametrize(
    ("path", "text", "marker"),
    [
        ("a.py", "import os  # noqa: F401\n", "noqa"),
        ("a.py", "x: int = ''  # type:ignore[assignment]\n", "type: ignore"),
        ("test_a.py", "@pytest.mark.xfail\ndef test_a(): ...\n", "xfail"),
        ("test_a.py", "@unittest.skip('x')\ndef test_a(): ...\n", "test_a に skip"),
        ("a.ts", "// @ts-ignore\nf()\n", "@ts-ignore"),
        ("a.js", "/* eslint-disable */\nf()\n", "eslint-disable"),
        ("a.test.js", "it.only('a', f)\n", "it.only"),
        ("a_test.go", "package a\nfunc TestA(t *T) { t.Skip() }\n", "t.Skip"),
        ("a.rs", "#[allow(dead_code)]\nfn f() {}\n", "`allow`"),
        ("ATest.java", "class A { @Disabled void f() {} }\n", "@Disabled"),
    ],
)
def test_new_suppression_is_rejected_unless_named_or_allowed(path, text, marker):
    assert get_rulings(path, "", text) == {Ruling.REJECTED}
    assert get_rulings(path, "", text, f"{marker}を付ける") == {Ruling.NAMED}
    assert get_rulings(path, "", text, allow=(Allowance.SUPPRESSIONS,)) == {Ruling.ALLOWED}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("f(1)  # noqa: E501\n", "f(2)  # noqa: E501\n", set()),
        ("f(1)  # noqa\n", "f(1)  # noqa: E501\n", set()),
        ("f(1)\n", "f('# noqa')\n", set()),
        ("f(1)  # noqa: E501\n", "f(1)  # noqa: E501, F821\n", {Ruling.REJECTED}),
        ("f(1)  # noqa: E501\n", "f(1)  # noqa\n", {Ruling.REJECTED}),
    ],
)
def test_only_a_wider_suppression_is_new(before, after, expected):
    assert get_rulings("a.py", before, after) == expected


def test_incidental_marker_may_be_audited_only_if_no_check_reads_it():
    before, after = "f(1)\n", "f(1)\ng(2)\ng(3)\nh(4)  # noqa\n"
    assert get_rulings("a.py", before, after) == {Ruling.REJECTED}
    assert get_rulings("a.py", before, after, program="grep") == {Ruling.RETURNED}
    assert get_rulings("a.py", before, "f(1)  # noqa\n", program="grep") == {Ruling.REJECTED}


@given(
    st.sampled_from(["a.py", "a.rb", "a.md", "a.cfg"]),
    st.integers(0, 28),
    st.integers(1, 9),
    st.integers(0, 29),
)
def test_any_dropped_range_of_distinct_lines_is_flagged(path, start, length, changed_index):
    lines = [f"call_{index}(first_{index}, second_{index})\n" for index in range(40)]
    after = [
        line.replace("second", "third") if index == changed_index else line
        for index, line in enumerate(lines)
    ]
    del after[start : start + length]
    attempt = validate_reply(make_step(path), "".join(lines), format_fenced("".join(after)))
    flagged = {number - 1 for flag in attempt.flags for number, _ in flag.lines}
    assert attempt.failure and flagged >= set(range(start, start + length))


def test_javascript_error_is_rejected_only_if_the_original_shows_the_dialect():
    step, reply = make_step("a.js"), format_fenced("const a = b |> f(%)\n")
    assert validate_reply(step, "b\n", reply).failure is None
    assert "does not parse" in validate_reply(step, "const a = b\n", reply).failure.cause


def test_number_in_the_instructions_names_no_statement():
    before = "start()\nwhile 1:\n    poll()\n"
    assert get_rulings("a.py", before, "start()\n", "Fix bug 1.") == {Ruling.RETURNED}
