"""Excerpts and partial replies preserve the rest of a file."""

import ast
import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.step.generate import call_executor
from crew.step.models import Extent, ReplyFormat, StepError
from crew.step.reply.excerpt import make_excerpt
from crew.step.reply.fences import format_fenced
from crew.step.reply.mentions import Mentions
from tests.unit.step.test_model_calls import ENGINE, LONG_MODULE, STEP, Model, make_inputs
from tests.unit.step.test_validate import get_rejection, read, validate_reply

F20 = "def f20(x):\n    y = x + 20\n    return y\n"
CHANGE = "Change the 20 in f20 to 7."
STORE = "def load(path):\n    return 0\n\n\nclass Store:\n    def load(self):\n        return 1\n"


def generate_and_validate(instructions, reply, earlier=()):
    """The step has a new target too, so the prompt requests blocks and shows an excerpt."""
    step = replace(STEP, instructions=instructions, targets=("a.py", "b.py"))
    model = Model(f"a.py\n{format_fenced(reply)}\nb.py\n{format_fenced(F20)}")
    attempt = call_executor(step, make_inputs(LONG_MODULE), earlier, ENGINE, model, char_budget=8000)
    return validate_reply(step, make_inputs(LONG_MODULE), attempt)["a.py"]


@pytest.mark.parametrize(
    ("reply", "message"),
    [("from b import f20\n", "only a part"), (f"{F20}\n\ndef f3(x):\n    return 7\n", "did not show")],
)
def test_hidden_functions_are_never_lost_or_overwritten(reply, message):
    with pytest.raises(StepError, match=message):
        generate_and_validate(CHANGE, reply)


def test_whole_file_is_accepted_after_an_excerpt():
    changed = LONG_MODULE.replace("x + 20\n", "x + 7\n")
    assert generate_and_validate(CHANGE, changed).strip() == changed.strip()


def test_excerpt_of_a_java_class_keeps_the_named_method_and_its_callee():
    methods = [f"  /** Doc {n}. */\n  int m{n}() {{\n    return m{n + 5}();\n  }}\n" for n in range(8)]
    excerpt = make_excerpt(
        "A.java", f"class A {{\n{''.join(methods)}}}\n", Mentions("A の m1 を直す"), Extent.NAMED
    )
    assert excerpt == f"class A {{\n{methods[1]}{methods[6]}}}\n"


def test_changed_function_is_accepted_instead_of_blocks():
    assert generate_and_validate(CHANGE, F20.replace("+ 20", "+ 7")) == LONG_MODULE.replace(
        "x + 20\n", "x + 7\n"
    )


def test_only_function_is_not_treated_as_whole_file():
    old = "def main():\n    return 1\n\n\nif __name__ == '__main__':\n    main()\n"
    files = read(format_fenced("def main():\n    return 2\n"), old={"a.py": old}, form=ReplyFormat.BLOCKS)
    assert files == {"a.py": old.replace("1", "2")}


@pytest.mark.parametrize(
    ("instructions", "reply", "error_text"),
    [
        (CHANGE, "y = x + 7\n", "only a part"),
        (CHANGE, "LIMIT = 7\ndef f20(x=LIMIT):\n    return x\n", "only a part"),
        ("Change the name of f20 to total.", F20.replace("f20", "total"), "only a part"),
        ("Give f20 the parameter z.", "def f20(x, z=0):\n    ...\n", "y = x + 20"),
        ("Give f20 the parameter z.", "def f20(x, z=0):\n    pass\n", "y = x + 20"),
        ("Negate the result of f20.", "def f20(x):\n    ...\n    return -y\n", "y = x + 20"),
    ],
)
def test_incomplete_function_is_rejected(instructions, reply, error_text):
    assert error_text in get_rejection(
        format_fenced(reply), old={"a.py": LONG_MODULE}, instructions=instructions, form=ReplyFormat.BLOCKS
    )


@pytest.mark.parametrize("form", [ReplyFormat.BLOCKS, ReplyFormat.DEFINITIONS])
@pytest.mark.parametrize(
    ("old", "reply", "error_text"),
    [
        (STORE, "def load(self):\n    return 2\n", "belongs to a class"),
        (
            "@route('/')\n@guarded\ndef g():\n    return 1\n",
            "@route('/')\ndef g():\n    return 2\n",
            "@guarded",
        ),
    ],
)
def test_definition_does_not_replace_incompatible_one_of_same_name(form, old, reply, error_text):
    assert error_text in get_rejection(format_fenced(reply), old={"a.py": f"{old}\n\n{F20}"}, form=form)


def test_tabs_quoted_from_file_are_not_repetition():
    text = "a" + "\t" * 300 + "b\n" + "c\n" * 300
    edit = {"old": text[:302], "new": "z" + text[1:302]}
    step, inputs = replace(STEP, targets=("a.tsv",)), make_inputs(text, "a.tsv")
    attempt = call_executor(step, inputs, [], ENGINE, Model(json.dumps({"edits": [edit]})))
    assert validate_reply(step, inputs, attempt) == {"a.tsv": "z" + text[1:]}


@given(st.lists(st.integers(0, 3), min_size=1, max_size=4), st.integers(0, 3), st.sampled_from(Extent))
def test_excerpt_parses_and_contains_named_functions(sizes, target_indexes, extent):
    def build_methods(number, size):
        return "".join(f"    @d\n    def m{number}_{n}(self):\n        return {n}\n\n" for n in range(size))

    classes = "".join(
        f"class C{n}:\n{build_methods(n, size) or '    pass'}\n" for n, size in enumerate(sizes)
    )
    excerpt = make_excerpt(
        "a.py", classes + F20, Mentions(f"Fix the bug in f20 and m{target_indexes}_0."), extent
    )
    assert len(ast.parse(excerpt).body) == len(sizes) + 1
    assert F20 in excerpt and (f"m{target_indexes}_0" in excerpt) == (f"m{target_indexes}_0" in classes)


@pytest.mark.parametrize("body", ["...", "pass"])
@pytest.mark.parametrize(
    "instructions",
    [
        "Give f20 a parameter z.",
        "Give f20 the parameter z. Change nothing else, and keep the interface.",
        "Make f20 return 0 for an empty list.",
        "Make f20 do nothing to the odd numbers.",
        "Annotate f20 with tuple[int, ...].",
        "Fix f20. Do not answer with a stub or `...`.",
        "Remove the unused parameter x of f20.",
    ],
)
def test_ordinary_words_do_not_permit_deleting_a_body(instructions, body):
    assert "y = x + 20" in get_rejection(
        format_fenced(f"def f20():\n    {body}\n"), old={"a.py": F20}, instructions=instructions
    )


def test_redundant_ellipsis_and_replaced_decorator_are_accepted():
    text = "def f20(x):\n    try:\n        return x + 20\n    except TypeError:\n        ...\n"
    assert read(format_fenced(text), old={"a.py": F20}) == {"a.py": text}
    old = {"a.py": f"@slow\n{F20}\n\n{STORE}"}
    files = read(format_fenced(f"@quick\n{F20}"), old=old, form=ReplyFormat.DEFINITIONS)
    assert files == {"a.py": old["a.py"].replace("slow", "quick")}


def test_reply_with_every_function_may_still_be_a_part():
    old = {"a.py": f"import re\n\n\n{F20}\n\nregister(f20)\n"}
    files = read(format_fenced(f"import re\n{F20.replace('+', '-')}"), old=old, form=ReplyFormat.BLOCKS)
    assert files == {"a.py": old["a.py"].replace("+", "-")}
    assert "register(f20)" in get_rejection(
        format_fenced(f"RATE = 2\n{F20}"), old=old, form=ReplyFormat.BLOCKS
    )


def test_edit_cannot_define_a_function_again():
    edit = {"old": "def f20(x):", "new": "def f3(x):\n    return 0\n\n\ndef f20(x):"}
    assert "already has f3" in get_rejection(
        json.dumps({"edits": [edit]}), old={"a.py": LONG_MODULE}, form=ReplyFormat.EDITS
    )
