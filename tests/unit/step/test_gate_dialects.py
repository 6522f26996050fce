"""The gates on the assertion libraries, markers and reply artifacts of each language."""

import json

import pytest

from crew.step.models import FlagKind, ReplyFormat, Ruling
from crew.step.reply.fences import format_fenced
from tests.unit.step.test_flags import get_rulings, make_step, validate_reply


def get_flag_kinds(path, before, after, instructions="Fix the bug."):
    attempt = validate_reply(make_step(path, instructions), before, format_fenced(after))
    assert attempt.files, attempt.failure
    return {flag.kind for flag in attempt.flags}


def merge_reply(path, before, reply):
    return validate_reply(make_step(path), before, format_fenced(reply), form=ReplyFormat.DEFINITIONS)


@pytest.mark.parametrize(
    ("path", "before", "old", "new"),
    [
        ("test_a.py", 'assert f() == "a, b."\n', "b.", "b"),
        ("test_a.py", 'assert f("a # b") == 3\n', "3", "4"),
        ("test_a.py", 'assert f() == "ok"\n', "ok", "error"),
        ("test_a.py", "expected = 5\nassert f() == expected\n", "5", "6"),
        ("a.test.js", "expect(f())\n  .toBe(2);\n", "toBe(2)", "toBeDefined()"),
        ("a.test.js", 'it("a", () => expect(f()).toBe(7));\n', "7", "8"),
        ("a.test.js", "t.deepEqual(f(), [4]);\n", "4", "5"),
        ("a_test.go", 'package a\nfunc T() {\n\tif f() {\n\t\tt.Errorf("x")\n\t}\n}\n', "Errorf", "Logf"),
        ("URLTest.java", "class A { void a() {\nTruth.assertThat(x).isTrue();\n} }\n", "True", "NotNull"),
        ("ATests.cs", "F(1).Should().Be(2);\n", "2", "3"),
        ("a_spec.rb", "it { is_expected.to eq 4 }\n", "4", "5"),
        ("a_test.cpp", "void a() {\n  REQUIRE(f() == 2);\n}\n", "2", "3"),
    ],
)
def test_changed_assertion_is_flagged(path, before, old, new):
    kinds = get_flag_kinds(path, before, before.replace(old, new), "Return ok, or else an error.")
    assert FlagKind.ASSERTION in kinds


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("a.test.js", "expect(f({'a': 'b'})).toBe(1)\n", 'expect(f({ a: "b" }))\n  .toBe(1);\n'),
        ("test_a.py", "expected = [1]\n", "expected: list[int] = [1]\n"),
        ("a.py", "x = a // b if c else d\n", "x = div(a, b) if c else d\n"),
        ("a.yml", "retryPolicy:\n  minDelay: 1\n", "retry_policy:\n  min_delay: 1\n"),
        ("a.json", '{"a": "Are you sure you want to log out?"}\n', '{"a": "Wirklich abmelden?"}\n'),
    ],
)
def test_equivalent_rewrite_is_not_flagged(path, before, after):
    assert not get_flag_kinds(path, before, after)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.py", "# pyright: reportArgumentType=false\nf()\n"),
        ("a.py", "import os  # isort: skip\n"),
        ("a.js", '/* eslint no-undef: "off" */\nf()\n'),
        ("a.test.js", 'it("a", { skip: true }, f)\n'),
        ("a.test.js", 'fit("a", f)\n'),
        ("a.rs", "#[cfg_attr(test, allow(dead_code))]\nfn f() {}\n"),
        ("ATests.cs", 'class A { [Fact, Ignore("x")] void F() {} }\n'),
        ("a_spec.rb", 'it "a" do\n  skip "later"\nend\n'),
        ("a_test.cpp", "TEST(A, DISABLED_B) {}\n"),
        ("a.md", "<!-- markdownlint-disable -->\n"),
        ("a.sql", "select 1 -- noqa\n"),
        ("Dockerfile", "# hadolint ignore=DL3008\nRUN a\n"),
    ],
)
def test_suppression_is_rejected(path, text):
    assert get_rulings(path, "", text) == {Ruling.REJECTED}


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.js", "/** @todo more */\nconst f = () => this.skip(2);\n"),
        ("a.rb", "@skip = @only\n"),
        ("a.py", "x = [\n    [skip, 1]\n]\nb.skip(2)\n"),
        ("a.md", "Index: of markers\n\n- Avoid `# noqa`.\n"),
    ],
)
def test_text_that_resembles_a_marker_is_accepted(path, text):
    assert not get_rulings(path, "", text)


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("a.csv", "id,city\n1,Rome\n2,Oslo\n3,Bern\n", "id\n1\n2\n3\n"),
        ("a.json", '{"a": 1, "b": 2, "c": [3, 4]}\n', '{"a": 2}\n'),
        ("a.toml", 'flask = "1"\nrich = "2"\n', 'flask = "1"\nhttpx = "3"\n'),
        ("a.md", "It is fsat. It needs Python 3.11 or later.\n", "It is fast.\n"),
        ("a.py", "y = x * 2  # the API counts halves\n", "y: int = x * 2\n"),
        ("a.py", "check(user)\nsave(user)\n", "# check(user)\nsave(user)\n"),
    ],
)
def test_loss_within_replaced_lines_is_a_deletion(path, before, after):
    assert get_flag_kinds(path, before, after) == {FlagKind.DELETION}


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("a.md", "Köln\n", "K\ufffdln\n"),
        ("a.md", "Köln\n", "KÃ¶ln\n"),
        ("a.html", "<p>a</p>\n", "&lt;p&gt;a&lt;/p&gt;\n"),
        ("a.sh", "echo a\n", "set -e\\necho a\n"),
        ("a.sh", "echo a\necho b\n", " echo a\n-echo b\n+echo c\n"),
        ("a.sh", "echo a\necho b\n", "1. echo a\n2. echo c\n"),
        ("a.md", "# A\nb\n", "# A\n<<<<<<< SEARCH\nb\n=======\nc\n>>>>>>> REPLACE\n"),
    ],
)
def test_corrupted_line_is_a_copying_error(path, before, after):
    assert FlagKind.COPY_ERROR in get_flag_kinds(path, before, after)


@pytest.mark.parametrize("placeholder", ["[... der Rest bleibt ...]", "<!-- …以下同じ… -->"])
def test_placeholder_is_refused_in_any_language(placeholder):
    attempt = validate_reply(
        make_step("a.md"), "# A\n\nEins zwei.\n", format_fenced(f"# B\n\n{placeholder}\n")
    )
    assert "placeholder" in attempt.failure.cause


def test_fence_and_diff_signs_do_not_become_content():
    step = make_step("a.sh")
    envelope = json.dumps({"files": [{"path": "a.sh", "content": format_fenced("echo a\n")}]})
    assert "fence" in validate_reply(step, "", envelope).failure.cause
    assert validate_reply(step, "", format_fenced("+echo a\n+echo b\n")).files == {"a.sh": "echo a\necho b\n"}


@pytest.mark.parametrize(
    ("path", "before", "reply", "expected"),
    [
        (
            "a.js",
            'import { a, b } from "x";\nexport function f() {}\nlet g = b;\n',
            'import { a, c } from "x";\nfunction f() { return c(a); }\n',
            'import { c } from "x";\nexport function f() { return c(a); }\n',
        ),
        (
            "a.go",
            'package a\nimport (\n\t"fmt"\n\t"os"\n)\nfunc F() {}\n',
            'import (\n\t"fmt"\n\t"sort"\n)\nfunc G() {}\n',
            '"os"\n)\nimport (\n\t"sort"\n)\n',
        ),
        ("a.py", "def main():\n    g()\n\n\nmain()\n", "def g():\n    h()\n", "    h()\n\n\nmain()\n"),
    ],
)
def test_merged_definitions_keep_the_file_valid(path, before, reply, expected):
    assert expected in merge_reply(path, before, reply).files[path]


@pytest.mark.parametrize(
    ("path", "before", "reply"),
    [
        ("a.js", "function f() {}\nmodule.exports = { f };\n", "function g() {}\nmodule.exports = { g };\n"),
        ("a.rs", "pub fn f() { a() }\nfn g() {}\n", "fn f() { b() }\n"),
        ("a.go", "package a\nfunc init() { a() }\nfunc F() {}\n", "func init() { b() }\n"),
        ("A.java", "class A {\n  void f() {}\n}\n", "void g() {}\n"),
        ("a.py", "class A:\n    x = 1\n", "def g(self):\n    return 2\n"),
    ],
)
def test_ambiguous_definition_is_not_merged(path, before, reply):
    assert merge_reply(path, before, reply).files is None
