import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.engines.call import EngineError, ErrorKind, Reply
from crew.engines.reasoning import record_finished_reply
from crew.plan.step import Rename, Step
from crew.settings.schema import Intern, Role
from crew.step.audit import call_auditor
from crew.step.generate import call_executor
from crew.step.models import Attempt, Failure, Gate, Inputs, ReplyFormat, Skill, StepError, Verdict, WebSource
from crew.step.reply.feedback import summarize_output
from crew.workspace.models import CheckResult, TextFile
from tests.unit.step.test_validate import validate_reply

ENGINE = Intern()
STEP = Step("1", 1, "A step", "Write the file.", ("a.py",), ())
LONG_MODULE = "".join(f"def f{n}(x):\n    y = x + {n}\n    return y\n\n\n" for n in range(300))
BAD_ATTEMPT = Attempt("my first try", failure=Failure(Gate.CHECK, "a check failed", "AssertionError: 3 != 4"))
PASS_REPLY = '{"verdict": "pass", "issues": []}'


class Model:
    """Streams its replies in order, and rejects a prompt that contains `too_long`."""

    def __init__(self, *replies, too_long=None, chunk_chars=4):
        self.replies, self.too_long, self.piece, self.requests = list(replies), too_long, chunk_chars, []

    @property
    def prompt(self):
        return "\n".join(message.content for message in self.requests[-1].messages)

    def __call__(self, request, watch=None):
        self.requests.append(request)
        if self.too_long is not None and self.too_long in self.prompt:
            raise EngineError(ErrorKind.OVER_WINDOW, "too long")
        text = self.replies.pop(0)
        for at in range(0, len(text), self.piece):
            if watch(text[at : at + self.piece]):
                return Reply(text[: at + self.piece], "m")
        return Reply(text, "m")


def make_inputs(text, path="a.py", **overrides):
    return Inputs(originals={path: TextFile(path, text, "")}, **overrides)


def test_long_file_is_edited_through_an_excerpt():
    step = replace(STEP, instructions="Make f200 add 7 instead of 200.")
    text = LONG_MODULE + "def caller():\n    return f200(1)\n"
    model = Model(json.dumps({"edits": [{"old": "x + 200", "new": "x + 7"}]}))
    attempt = call_executor(step, make_inputs(text), [], ENGINE, model, char_budget=8000)
    assert validate_reply(step, make_inputs(text), attempt) == {"a.py": text.replace("x + 200", "x + 7")}
    assert list(model.requests[0].schema["properties"]) == ["edits"]
    assert "x + 200" in model.prompt and "f200(1)" in model.prompt
    assert len(model.prompt) < len(text) / 10
    assert "a.py (without its other functions" in model.prompt and "#" not in model.prompt


@pytest.mark.parametrize(
    ("instructions", "earlier", "char_budget"),
    [("Fix the bug.", [], 8000), ("Make the others like f1.", [], 24000), ("Fix f1.", [BAD_ATTEMPT], 8000)],
)
def test_whole_file_is_shown_within_budget_without_a_name_or_on_retry(instructions, earlier, char_budget):
    model = Model("")
    step = replace(STEP, instructions=instructions)
    call_executor(step, make_inputs(LONG_MODULE), earlier, ENGINE, model, char_budget=char_budget)
    assert LONG_MODULE in model.prompt


@pytest.mark.parametrize("old", ["x - 150", "x + 150"])
def test_retry_edits_apply_to_the_shown_attempt_or_else_to_the_original(old):
    bad_text = LONG_MODULE.replace("x + 150", "x - 150").replace("x + 151", "x * 151")
    earlier = [replace(BAD_ATTEMPT, files={"a.py": bad_text})]
    new = "x + 7"
    model = Model(json.dumps({"edits": [{"old": old, "new": new}]}))
    attempt = call_executor(STEP, make_inputs(LONG_MODULE), earlier, Intern(max_tokens=1000), model)
    assert bad_text in model.prompt and "already have its changes" in model.prompt
    base = bad_text if old in bad_text else LONG_MODULE
    assert validate_reply(STEP, make_inputs(LONG_MODULE), attempt, earlier) == {
        "a.py": base.replace(old, new)
    }


@pytest.mark.parametrize(
    ("text", "instructions", "engine", "forms"),
    [
        ("X = 1\n", "Fix the value.", ENGINE, [ReplyFormat.WHOLE, ReplyFormat.WHOLE]),
        (
            "X = 1\n",
            "Fix the value.",
            Intern(reply_format="json"),
            [ReplyFormat.ENVELOPE, ReplyFormat.ENVELOPE],
        ),
        (LONG_MODULE, "Fix the bug.", ENGINE, [ReplyFormat.EDITS, ReplyFormat.WHOLE]),
        (LONG_MODULE, "Fix the bug.", Intern(max_tokens=1000), [ReplyFormat.EDITS, ReplyFormat.BLOCKS]),
        (LONG_MODULE, "Add types to every function.", ENGINE, [ReplyFormat.EDITS, ReplyFormat.WHOLE]),
        (LONG_MODULE, "関数 total(items) を追加", ENGINE, [ReplyFormat.DEFINITIONS, ReplyFormat.DEFINITIONS]),
        (
            "def g():\n    pass\n",
            "Fill in the body of g.",
            ENGINE,
            [ReplyFormat.DEFINITIONS, ReplyFormat.DEFINITIONS],
        ),
    ],
    ids=range(7),
)
def test_reply_format_depends_on_change_and_retry(text, instructions, engine, forms):
    step = replace(STEP, instructions=instructions)
    assert [
        call_executor(step, make_inputs(text), attempts, engine, Model("")).form
        for attempts in ([], [BAD_ATTEMPT])
    ] == forms


def test_retry_prompt_appends_failure_to_first_prompt():
    model = Model("", "")
    call_executor(STEP, make_inputs("X = 1\n"), [], ENGINE, model)
    common_prefix = model.prompt[: model.prompt.index(STEP.instructions)]
    call_executor(STEP, make_inputs("X = 1\n"), [BAD_ATTEMPT], ENGINE, model, hint="mind the gap")
    assert model.prompt.startswith(common_prefix)
    assert all(text in model.prompt for text in ("my first try", "3 != 4", "mind the gap"))
    assert model.requests[1].temperature > model.requests[0].temperature


def test_reply_that_was_repeated_is_not_shown_again():
    model = Model("")
    call_executor(STEP, Inputs(), [BAD_ATTEMPT, BAD_ATTEMPT], ENGINE, model)
    assert "my first try" not in model.prompt and "3 != 4" in model.prompt


def test_prompt_over_the_window_drops_old_attempts_and_then_fails():
    model = Model("", too_long="my first try")
    call_executor(STEP, Inputs(), [BAD_ATTEMPT], ENGINE, model)
    assert "3 != 4" in model.prompt
    with pytest.raises(StepError) as caught:
        call_executor(STEP, Inputs(), [BAD_ATTEMPT], ENGINE, Model(too_long=""))
    assert caught.value.failure.gate is Gate.ENGINE


def test_request_includes_the_schema_and_the_executors_limit():
    step, model = replace(STEP, output_schema={"type": "array"}, executor=Role.MANAGER), Model("[]")
    call_executor(step, Inputs(), [], Intern(execute_max_tokens=77), model)
    assert (model.requests[0].schema, model.requests[0].max_tokens) == ({"type": "array"}, 77)


@given(st.integers(1, 40))
def test_stream_stops_at_prose_after_last_target(chunk_chars):
    step = replace(STEP, targets=("a.py", "b.py"))
    files = "a.py\n```\nX = 1\n```\nAnd now for the second one.\nb.py\n```\nY = 1\n```\n"
    prose = "".join(f"Here is reason {n} for it. " for n in range(99))
    engine = Intern(model="direct")
    record_finished_reply(engine.endpoint, engine.model, files)
    attempt = call_executor(step, Inputs(), [], engine, Model(files + prose, chunk_chars=chunk_chars))
    assert len(attempt.reply) < len(files) + 80
    assert validate_reply(step, Inputs(), attempt) == {"a.py": "X = 1\n", "b.py": "Y = 1\n"}


@given(st.integers(1, 40))
def test_inner_fence_does_not_end_the_stream(chunk_chars):
    step = replace(STEP, targets=("a.md",))
    text = "Run:\n```\nls -l -a -h .\n```\nand then read all that it prints.\n"
    attempt = call_executor(
        step, Inputs(), [], ENGINE, Model(f"a.md\n```\n{text}```\n", chunk_chars=chunk_chars)
    )
    assert validate_reply(step, Inputs(), attempt) == {"a.md": text}


@pytest.mark.parametrize("turn", [" \n", "x = 1\n", "".join(f"a{n} = 1\n" for n in range(40))], ids=range(3))
def test_repetition_stops_the_stream(turn):
    attempt = call_executor(STEP, Inputs(), [], ENGINE, Model("```\n" + turn * 5000))
    assert attempt.cut and len(attempt.reply) < 1500
    with pytest.raises(StepError, match="repeating"):
        validate_reply(STEP, Inputs(), attempt)


@pytest.mark.parametrize("chunk_chars", [1, 2, 3])
def test_edits_with_unbounded_escaped_whitespace_are_stopped_and_retried(chunk_chars):
    inputs = make_inputs(LONG_MODULE[:1000])
    model = Model('{"edits": [{"old": "def f1(x):\\n' + "\\t" * 900, "{}", chunk_chars=chunk_chars)
    attempt = call_executor(STEP, inputs, [], ENGINE, model)
    assert attempt.looped and len(attempt.reply) < 220
    failed = replace(attempt, failure=Failure(Gate.REPLY, "it looped"))
    assert call_executor(STEP, inputs, [failed], ENGINE, model).form is ReplyFormat.EDITS
    assert "it looped" in model.prompt and "\\t" not in model.prompt


def test_repetition_is_allowed_if_in_prompt_or_on_retry():
    text = "x = 1\n" * 500
    for inputs, earlier in ((make_inputs(text), []), (Inputs(), [replace(BAD_ATTEMPT, looped=True)])):
        assert not call_executor(STEP, inputs, earlier, ENGINE, Model(f"```\n{text}```")).cut


def test_whole_document_before_unbounded_whitespace_is_kept():
    step = replace(STEP, targets=("a.json",), output_schema={})
    attempt = call_executor(step, Inputs(), [], ENGINE, Model("[1]" + " " * 9000))
    assert validate_reply(step, Inputs(), attempt) == {"a.json": "[1]\n"}


def test_check_tail_keeps_the_assertion_above_a_long_summary():
    tail = summarize_output("noise\n" * 500 + "E   assert 3 == 4\n" + "a warning\n" * 500 + "1 failed\n", 200)
    assert "assert 3 == 4" in tail and tail.endswith("1 failed") and len(tail) <= 200


EDIT_ATTEMPT = Attempt(files={"a.py": LONG_MODULE.replace("x + 150", "x - 150")})
FULL_INPUTS = make_inputs(
    LONG_MODULE,
    context=(TextFile("c.txt", "the-context", ""),),
    skills=(Skill("s", "", "the-skill"),),
    web=(WebSource("q", "t", "https://example.org/", "the-snippet"),),
)


def test_audit_prompt_omits_only_unchanged_text_over_budget():
    step = replace(STEP, deletes=("dead.txt",), renames=(Rename("from.txt", "to.txt"),))
    attempt = replace(EDIT_ATTEMPT, checks=(CheckResult("the-check", True, 0, "9 passed", 0),))
    model = Model(PASS_REPLY)
    assert call_auditor(step, FULL_INPUTS, attempt, ENGINE, model, file_char_budget=500).passed
    included_text = (
        "x - 150|x + 149|the-context|the-skill|the-snippet|untrusted|dead.txt|to.txt|the-check|9 passed"
    )
    assert all(text in model.prompt for text in included_text.split("|"))
    assert "x + 299" not in model.prompt


def test_audit_over_window_keeps_only_the_change():
    model = Model(PASS_REPLY, too_long="the-context")
    assert call_auditor(STEP, FULL_INPUTS, EDIT_ATTEMPT, ENGINE, model, file_char_budget=8000).passed
    assert "x - 150" in model.prompt
    with pytest.raises(StepError) as caught:
        call_auditor(
            STEP, FULL_INPUTS, EDIT_ATTEMPT, ENGINE, Model(too_long="x - 150"), file_char_budget=8000
        )
    assert caught.value.failure.gate is Gate.ENGINE


@pytest.mark.parametrize("reply", ["Fine!", "", "[]", '{"verdict": "pass"}', '{"verdict": 1, "issues": []}'])
def test_unreadable_verdict_is_retried_once(reply):
    assert not call_auditor(
        STEP, FULL_INPUTS, EDIT_ATTEMPT, ENGINE, Model(reply, reply, PASS_REPLY), file_char_budget=1
    ).passed
    model = Model(reply, '{"verdict": "fail", "issues": ["sign"]}')
    assert call_auditor(STEP, FULL_INPUTS, EDIT_ATTEMPT, ENGINE, model, file_char_budget=1) == Verdict(
        False, ("sign",)
    )


STUB = 'import math\n\n\ndef root(x: float):\n    """The real\n    root."""\n'


@pytest.mark.parametrize("docstring", ["", '    """Made up."""\n'])
def test_stub_keeps_its_docstring_which_is_shown_as_prose(docstring):
    step = replace(STEP, instructions="Implement root.")
    model = Model(f"```python\ndef root(x: float):\n{docstring}    return math.sqrt(x)\n```")
    attempt = call_executor(step, make_inputs(STUB), [], ENGINE, model)
    assert "The real\nroot." in model.prompt and '"""' not in model.prompt
    assert validate_reply(step, make_inputs(STUB), attempt) == {"a.py": STUB + "    return math.sqrt(x)\n"}


def test_unimplemented_stub_accepts_a_new_docstring():
    step, text = replace(STEP, instructions="Improve the docstring of root."), STUB.replace("real", "square")
    attempt = call_executor(step, make_inputs(STUB), [], ENGINE, Model(f"```python\n{text}```"))
    assert validate_reply(step, make_inputs(STUB), attempt) == {"a.py": text}


@pytest.mark.parametrize(("lines", "is_shown"), [(1, False), (200, True)])
def test_short_failed_body_is_hidden_from_retry(lines, is_shown):
    output = '  File "t.py", line 3, in check\n    assert root(4) == 2\nAssertionError'
    body = "def root(x):\n" + "    x += 1\n" * lines
    failed = Attempt(
        body, form=ReplyFormat.DEFINITIONS, failure=Failure(Gate.CHECK, "a check failed", output)
    )
    model = Model("")
    call_executor(replace(STEP, instructions="Implement root."), make_inputs(STUB), [failed], ENGINE, model)
    assert "assert root(4) == 2" in model.prompt
    assert ("x += 1" in model.prompt, "line 3" in model.prompt) == (is_shown, is_shown)


def test_reply_that_repeats_only_some_names_of_an_import_preserves_all():
    before = "from math import pi, tau\n\n\ndef turns(x):\n"
    attempt = Attempt(
        "```python\nfrom math import pi\n\ndef turns(x):\n    return x / tau\n```",
        form=ReplyFormat.DEFINITIONS,
    )
    files = validate_reply(
        replace(STEP, instructions="Implement turns."), make_inputs(before + "    ...\n"), attempt
    )
    assert files == {"a.py": before + "    return x / tau\n"}


def test_retry_prompt_shows_a_long_rewrite_as_its_diff():
    bad_text = LONG_MODULE.replace("x + 150", "x - 150")
    model = Model("")
    call_executor(
        STEP,
        make_inputs(LONG_MODULE),
        [replace(BAD_ATTEMPT, reply=bad_text, files={"a.py": bad_text})],
        ENGINE,
        model,
    )
    assert "+    y = x - 150" in model.prompt and model.prompt.count("x + 299") == 1
