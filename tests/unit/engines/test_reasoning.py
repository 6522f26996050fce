import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.abort import AbortSignal
from crew.engines import ollama, openai
from crew.engines.call import Message, Request
from crew.engines.client import request_completion
from crew.engines.reasoning import is_known_to_answer_directly, strip_reasoning
from crew.settings.schema import Engine
from crew.step.reply.stream import StreamMonitor
from tests.support.scripted_server import RawReply, ScriptedServer, make_reply_sequence

TEMPLATES = [
    "<think>{thought}</think>{answer}",
    "{thought}\n</think>\n\n{answer}",
    "{thought}</think>{answer}",
    "Sure.\n<think>\n{thought}\n</think>\n{answer}",
    "<think>first</think>\n<think>\n{thought}</think>\n{answer}",
    "<thinking>{thought}</thinking>\n{answer}",
    "<seed:think>{thought}</seed:think>{answer}",
    "{thought}</mm:think>{answer}",
    "[THINK]{thought}[/THINK]{answer}",
    "◁think▷{thought}◁/think▷{answer}",
    "{thought}<|close|>think<|sep|><|open|>response<|sep|>{answer}<|close|>response<|sep|>",
    "<|channel>thought\n{thought}<channel|>{answer}",
    "<|START_THINKING|>{thought}<|END_THINKING|><|START_RESPONSE|>{answer}<|END_RESPONSE|>",
    "<think>\n{thought}\n</think>\n<answer>\n{answer}\n</answer>",
    "Here is my thought process:\n{thought}\nHere's my response:\n{answer}",
    "<|channel|>analysis<|message|>{thought}<|end|>"
    "<|start|>assistant<|channel|>final <|constrain|>json<|message|>{answer}<|return|>",
    "analysis\n{thought}assistantfinal{answer}",
]
DRAFT = "```python\nX = 1\n```"
THOUGHTS = [
    "",
    DRAFT,
    f"{DRAFT}\nNo, that value is far too small for it.",
    f"A first try:\n{DRAFT}\nNo, that value is far too small for it.",
    '{"verdict": "pass"} is what I would say at 5" of width, but no.',
    "It must strip `</think>` tags.\n```python\nPATTERN = '''\n</think>\n'''\n```\nThat is wrong as well.",
]
ANSWERS = [
    "```python\nX = 2\n```",
    "a.py\n```\nX = 2  # before </think> and [/THINK]\n```\nIt names `</think>`.",
    '````python\nS = """<think>a</think>\n```python\nX = 1\n```\nand some more words here"""\n````',
    "```markdown\nFor example:\n```\n</think>\n```\nThe end.\n```",
    '{"text": "<think>a</think>{}", "tags": ["</think>"]}',
    'The plan: {"instructions": "Remove </think> tags."}',
    'import re\nPATTERN = re.compile(r"<think>.*?</think>")',
    "<<<<<<< SEARCH\n</think>\n=======\n</thinking>\n>>>>>>> REPLACE",
    "```\nHere is my response: none\n```",
]


def stream_reply(text, piece_length, **options):
    watcher = StreamMonitor(["a.py"], "", **options)
    for index in range(0, len(text), piece_length):
        if watcher(text[index : index + piece_length]):
            return text[: index + piece_length], watcher
    return text, watcher


@pytest.mark.parametrize("template", TEMPLATES)
def test_answer_is_separated_from_reasoning(template):
    for thought in THOUGHTS:
        for answer in ANSWERS:
            assert strip_reasoning(template.format(thought=thought, answer=answer)).strip() == answer


@pytest.mark.parametrize("answer", ANSWERS)
def test_marker_inside_an_answer_is_content(answer):
    assert strip_reasoning(answer) == answer
    assert stream_reply(answer, 1)[0] == answer


@pytest.mark.parametrize("answer", ["```python\nX = 2\n```", "```\nX = 2\n```", '{"x": 2}'])
@pytest.mark.parametrize("opening", ["", "<think>"])
def test_reasoning_may_leave_a_fence_open(opening, answer):
    assert strip_reasoning(f"{opening}Try\n```python\nX = \nNo.\n</think>\n{answer}").strip() == answer


def test_unfinished_reasoning_has_no_answer():
    assert strip_reasoning(f"<think>\n{DRAFT}") == strip_reasoning(f"Well.\n[THINK]\n{DRAFT}") == ""
    assert strip_reasoning('Perhaps\n```json\n{"verdict": "pass"}\n```\nbut', is_cut=True) == ""
    assert strip_reasoning('{"verdict": "pass"}  ', is_cut=True) == '{"verdict": "pass"}  '


@given(st.sampled_from(TEMPLATES), st.sampled_from(THOUGHTS), st.sampled_from(ANSWERS), st.integers(1, 30))
def test_draft_never_ends_the_stream(template, thought, answer, piece_length):
    received, _ = stream_reply(template.format(thought=thought, answer=answer), piece_length)
    assert answer.partition("It names")[0] in received


def test_draft_before_repeating_reasoning_is_not_usable():
    _, watcher = stream_reply(f"Try:\n{DRAFT}\n" + "Wait, is that right? " * 200, 5, is_direct=True)
    assert watcher.looped


def test_prose_after_the_answer_ends_the_stream_once_reasoning_has_closed():
    received, watcher = stream_reply(f"Hm.</think>{DRAFT}\n" + "This sets the value. " * 20, 5)
    assert len(received) < 70 and not watcher.looped


@given(st.lists(st.sampled_from(["<think>", "</think>", "```", "\n", '"', "{", "`", "a", ":", "~~~x"])))
def test_answer_is_a_part_of_the_reply(parts):
    assert strip_reasoning("".join(parts)) in "".join(parts)


def test_engine_is_direct_only_until_a_reply_closes_unopened_reasoning():
    with ScriptedServer(make_reply_sequence("<think>a</think>b", "a</think>b", "b")) as server:
        engine = Engine(endpoint=server.get_endpoint("openai"), model="scripted")
        observed = [is_known_to_answer_directly(engine.endpoint, engine.model)]
        for _ in range(3):
            request_completion(
                engine, Request((Message("user", "Go."),), 99, 0), key=None, abort=AbortSignal()
            )
            observed.append(is_known_to_answer_directly(engine.endpoint, engine.model))
    assert observed == [False, True, False, False]


@pytest.mark.parametrize(
    ("deltas", "schema", "expected"),
    [
        ([{"reasoning_content": '{"a"'}, {"reasoning_content": ": 1}"}], {"type": "object"}, '{"a": 1}'),
        ([{"reasoning": '{"a": 1}', "content": "\n"}], {"type": "object"}, '{"a": 1}'),
        ([{"reasoning": '{"a": 1}'}, {"content": '{"a": 2}'}], {"type": "object"}, '{"a": 2}'),
        ([{"reasoning": 'Perhaps {"a": 1}'}], {"type": "object"}, ""),
        ([{"reasoning": '{"a": 1}'}], None, ""),
    ],
)
def test_schema_bound_json_is_recovered_from_the_reasoning_field(deltas, schema, expected):
    events = "".join(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n" for delta in deltas)
    with ScriptedServer(make_reply_sequence(RawReply([f"{events}data: [DONE]\n\n".encode()]))) as server:
        engine = Engine(endpoint=server.get_endpoint("openai"), model="scripted")
        reply = request_completion(
            engine, Request((Message("user", "Go."),), 99, 0, schema), key=None, abort=AbortSignal()
        )
    assert reply.text == expected


def test_reasoning_fields_are_read_in_both_protocols():
    assert ollama.parse_chunk(b'{"message": {"thinking": "a"}}').reasoning == "a"
    assert openai.parse_chunk(b'data: {"choices": [{"delta": {"reasoning": {"a": 1}}}]}').reasoning == ""


def test_thinking_part_of_a_content_list_is_not_text():
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "a"}]}, {"type": "text", "text": "b"}]
    assert (
        openai.parse_chunk(f"data: {json.dumps({'choices': [{'delta': {'content': parts}}]})}".encode()).text
        == "b"
    )
