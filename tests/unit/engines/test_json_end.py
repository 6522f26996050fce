import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.abort import AbortSignal
from crew.engines.call import Message, Request
from crew.engines.client import request_completion
from crew.engines.json_end import MAX_TRAILING_BLANKS, MAX_TRAILING_CHARS, JsonEndDetector
from crew.settings.schema import Engine
from tests.support.scripted_server import PATHS, ScriptedServer

TEXTS = st.text('{}[]"\\ \n\ta', max_size=6)


def build_containers(values):
    return st.lists(values, max_size=3) | st.dictionaries(TEXTS, values, max_size=3)


SCALARS = TEXTS | st.integers()
VALUES = build_containers(SCALARS | build_containers(SCALARS | build_containers(SCALARS)))


def read_stream(text, chunk):
    end = JsonEndDetector()
    for offset in range(0, len(text), chunk):
        if end.is_overrun(text[offset : offset + chunk]):
            return text[: offset + chunk]
    return text


@given(VALUES, st.sampled_from([None, 4]), st.integers(1, 9))
def test_stream_ends_just_after_json_value(value, indent, chunk):
    text = " \n" + json.dumps(value, indent=indent)
    assert len(text) < len(read_stream(text + "\t\n" * 99, chunk)) <= len(text) + MAX_TRAILING_BLANKS + chunk


def test_second_object_ends_the_stream():
    assert len(read_stream("{}" + ' {"a": 1}' * 99, 1)) == len("{}") + MAX_TRAILING_CHARS + 1


@pytest.mark.parametrize(
    "start", ["[a.py]\n\n\n\n", "[1] a.py\n", "```\n{}\n\n\n\n", "<think>{}\n\n\n\n", "{} No."]
)
def test_non_json_reply_is_read_to_end(start):
    assert read_stream(text := start + "x = 1\n" * 99, 1) == text


@pytest.mark.parametrize("protocol", PATHS)
def test_tokens_are_counted_whichever_side_ends_stream(protocol):
    text, request = (
        json.dumps({"words": "many " * 40}),
        Request((Message("user", "Go. " * 50),), 999, 0, {"a": 1}),
    )
    with ScriptedServer() as server:
        engine = Engine(endpoint=server.get_endpoint(protocol), model="scripted")
        server.reply = lambda call: text + "\n"
        whole = request_completion(engine, request, key=None, abort=AbortSignal())
        server.reply = lambda call: text + "\t\n" * 400
        left = request_completion(engine, request, key=None, abort=AbortSignal())
    assert (whole.prompt_tokens, whole.reply_tokens) == (
        51,
        54,
    )  # the server's count; estimates are rounded up
    assert left.text.rstrip() == text and len(left.text) < len(text) + 30 and not left.cut
    assert 50 <= left.prompt_tokens <= 51 and 53 <= left.reply_tokens <= 60
