import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from crew.abort import AbortedError, AbortSignal
from crew.engines import client, openai, transport
from crew.engines.call import EngineError, ErrorKind, Health, Message, Request
from crew.engines.client import list_models, probe_engine, request_completion
from crew.settings.schema import Engine
from tests.support.polling import wait_until
from tests.support.scripted_server import (
    PATHS,
    ErrorReply,
    InterruptedReply,
    RawReply,
    ScriptedServer,
    TruncatedReply,
    format_verdict,
    make_reply_sequence,
)

REQUEST = Request((Message("system", "Be brief."), Message("user", "Write é.")), 100, 0.1)
AUDIT = replace(REQUEST, schema={"type": "object", "properties": {"verdict": {"type": "string"}}})


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(openai, "_rejected_fields", set())
    with ScriptedServer() as server:
        yield server


@pytest.fixture(params=PATHS)
def engine(request, server):
    return make_engine(server, request.param)


def make_engine(server, protocol, **settings):
    return Engine(endpoint=server.get_endpoint(protocol), **{"model": "scripted"} | settings)


def send_request(engine, request=REQUEST, *, key=None, abort=None, watch=None):
    return request_completion(engine, request, key=key, abort=abort or AbortSignal(), watch=watch)


def capture_error(engine, **options):
    with pytest.raises(EngineError) as caught:
        send_request(engine, **options)
    return caught.value


def test_reply_is_complete_with_server_token_counts(server, engine):
    text = "é\u2028one\u0085two\r\ndata: [DONE]\n🙂" * 8
    server.reply = make_reply_sequence(text)
    reply = send_request(engine)
    assert (reply.text, reply.model, reply.cut) == (text, "scripted", False)
    assert server.calls[0].prompt == "Be brief.\nWrite é."
    assert (reply.prompt_tokens, reply.reply_tokens) == (5, len(text) // 4 + 1)
    assert 0 < reply.waited <= reply.seconds


@pytest.mark.parametrize("text", ["half", ""])
def test_empty_reply_at_token_limit_is_truncated(server, engine, text):
    server.reply = make_reply_sequence(TruncatedReply(text))
    reply = send_request(engine)
    assert (reply.text, reply.cut) == (text, True)


def test_schema_is_sent_to_server(server, engine):
    assert send_request(engine, AUDIT).text == format_verdict()
    assert server.calls[0].schema == AUDIT.schema


def test_protocol_specific_fields_are_sent(server):
    for protocol in PATHS:
        send_request(make_engine(server, protocol, num_ctx=9000))
    ollama, vllm, anthropic = (call.body for call in server.calls)
    assert (ollama["think"], ollama["truncate"], ollama["shift"]) == (False, False, False)
    assert ollama["options"] == {"num_ctx": 9000, "num_predict": 100, "temperature": 0.1}
    assert vllm["chat_template_kwargs"] == {"enable_thinking": False}
    assert "temperature" not in anthropic
    assert anthropic["system"] == "Be brief."


@pytest.mark.parametrize(
    ("answer", "fault", "message"),
    [
        (InterruptedReply("half"), ErrorKind.SERVER_ERROR, "end marker"),
        (InterruptedReply("half", "runner crashed"), ErrorKind.SERVER_ERROR, "runner crashed"),
        (InterruptedReply("", "Overloaded"), ErrorKind.RATE_LIMITED, "Overloaded"),
        (RawReply([b"data: <html>\n"]), ErrorKind.SERVER_ERROR, "protocol"),
        (ErrorReply(500, "out of \x1b[2Jmemory"), ErrorKind.SERVER_ERROR, "HTTP 500: out of [2Jmemory"),
        (ErrorReply(400, "the input length exceeds the context length"), ErrorKind.OVER_WINDOW, "exceeds"),
    ],
)
def test_failed_call_reports_error_kind(server, engine, answer, fault, message):
    server.reply = make_reply_sequence(answer)
    error = capture_error(engine)
    assert error.kind is fault
    assert message in error.message
    assert len(server.calls) == 1


def test_rate_limit_reports_retry_after(server, engine):
    server.reply = make_reply_sequence(ErrorReply(429, headers={"Retry-After": "7"}))
    error = capture_error(engine)
    assert (error.kind, error.retry_after) == (ErrorKind.RATE_LIMITED, 7)


@pytest.mark.parametrize("invalid_key", ["sk-wrong", "sk-wrong\nX: y", "sk-wrongé"])
def test_rejected_key_is_redacted(server, engine, invalid_key):
    server.key = "sk-right"
    error, health = capture_error(engine, key=invalid_key), probe_engine(engine, invalid_key)
    assert error.kind is health.fault is ErrorKind.KEY_REFUSED
    assert "sk-wrong" not in error.message + health.message
    assert send_request(engine, key="sk-right\n").text == "OK"


def test_redirect_is_not_followed(server, engine):
    server.reply = make_reply_sequence(ErrorReply(307, headers={"Location": engine.endpoint}), "followed")
    assert "redirect" in capture_error(engine).message
    assert len(server.calls) == 1


def test_loopback_bypasses_proxy(server, monkeypatch):
    with ScriptedServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        send_request(make_engine(server, "ollama"))
    assert (len(server.calls), proxy.calls) == (1, [])


def test_stopped_server_fails_calls_until_restart(server, engine):
    server.delay = 60
    with ThreadPoolExecutor() as pool:
        call = pool.submit(capture_error, engine)
        wait_until(lambda: server.calls)
        server.stop()
        assert call.result().kind is ErrorKind.SERVER_ERROR
    assert capture_error(engine).kind is probe_engine(engine, None).fault is ErrorKind.UNREACHABLE
    server.delay = 0
    server.start()
    assert send_request(engine).text == "OK"


@pytest.mark.parametrize("stall", ["delay", "piece_delay"])
def test_abort_interrupts_blocked_call_and_disconnects(server, engine, stall):
    setattr(server, stall, 600)
    abort, received = AbortSignal(), []
    with ThreadPoolExecutor() as pool:
        call = pool.submit(send_request, engine, abort=abort, watch=received.append)
        wait_until(lambda: server.calls if stall == "delay" else received)
        abort.trigger()
        assert isinstance(call.exception(30), AbortedError)
    wait_until(lambda: server.calls[0].is_disconnected)


def test_stream_callback_disconnects_and_keeps_text(server, engine):
    server.reply, server.piece_delay = make_reply_sequence("x" * 100), 600
    reply = send_request(engine, watch=lambda chunk: True)
    assert (reply.text, reply.cut, reply.reply_tokens, reply.prompt_tokens) == ("x" * 24, False, 6, 5)
    wait_until(lambda: server.calls[0].is_disconnected)


def test_queueing_fails_only_after_timeout(server, monkeypatch):
    monkeypatch.setattr(transport, "CONNECT_SECONDS", 1)
    server.slots, server.delay = 1, 0.02
    with ThreadPoolExecutor(4) as pool:
        assert [reply.text for reply in pool.map(send_request, [make_engine(server, "ollama")] * 4)] == [
            "OK"
        ] * 4
    turns = sorted(server.calls, key=lambda call: call.started)
    assert all(turn.ended <= other.started for turn, other in itertools.pairwise(turns))
    server.delay = 600
    assert "sent nothing for 0.2 s" in capture_error(make_engine(server, "ollama", timeout=0.2)).message


@pytest.mark.parametrize(("start", "cut"), [('{"verdict": "pass"}', False), ('{"verdict":', True)])
def test_unbounded_whitespace_under_schema_ends_stream(server, start, cut):
    texts = itertools.chain([start], itertools.repeat(" \n" * 20))
    server.reply = make_reply_sequence(
        RawReply(json.dumps({"message": {"content": t}}).encode() + b"\n" for t in texts)
    )
    reply = send_request(make_engine(server, "ollama"), AUDIT)
    assert (reply.text.strip(), reply.cut) == (start, cut)


def test_unbounded_reply_or_line_is_limited(server, monkeypatch):
    monkeypatch.setattr(client, "MAX_REPLY_CHARS", 1000)
    monkeypatch.setattr(transport, "MAX_LINE_BYTES", 1000)
    line = b'{"message": {"content": "again"}}\n'
    server.reply = make_reply_sequence(
        RawReply(itertools.repeat(line)), RawReply(itertools.repeat(b"x" * 100))
    )
    reply = send_request(make_engine(server, "ollama"))
    assert (len(reply.text), reply.cut) == (1005, True)
    assert "size limit" in capture_error(make_engine(server, "ollama")).message


def test_rejected_fields_are_omitted_from_later_calls(server):
    rejections = {
        "chat_template_kwargs": "Unrecognized request argument supplied: chat_template_kwargs",
        "max_tokens": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
        "temperature": "Unsupported value: 'temperature' does not support 0.1 with this model.",
    }
    server.reply = lambda call: next(
        (ErrorReply(400, c) for f, c in rejections.items() if f in call.body), "OK"
    )
    assert [send_request(make_engine(server, "openai")).text for _ in range(2)] == ["OK", "OK"]
    assert len(server.calls) == 5
    assert server.calls[-1].body["max_completion_tokens"] == 100


@pytest.mark.parametrize(
    ("protocol", "field"), [("openai", "response_format"), ("anthropic", "output_config")]
)
def test_unsupported_schema_is_omitted(server, protocol, field):
    server.reply = lambda call: ErrorReply(400, f"{field} is not supported") if call.schema else "{}"
    assert send_request(make_engine(server, protocol), AUDIT).text == "{}"


@pytest.mark.parametrize(
    "rejection",
    [
        "maximum context length is 90. You requested 105 (5 in the messages, 100 in the completion)",
        "'max_tokens' or 'max_completion_tokens' is too large: 100. The maximum context length is 90",
        "max_tokens=100 cannot be greater than max_model_len=90",
    ],
)
def test_vllm_is_retried_when_only_max_tokens_overflows(server, rejection):
    server.reply = lambda call: ErrorReply(400, rejection) if "max_tokens" in call.body else "fits"
    assert send_request(make_engine(server, "openai")).text == "fits"
    server.reply = make_reply_sequence(ErrorReply(400, rejection))
    assert capture_error(make_engine(server, "openai")).kind is ErrorKind.OVER_WINDOW
    assert len(server.calls) == 4


def test_probe_resolves_only_model_without_generating(server, engine):
    server.window = 4096
    assert probe_engine(engine.model_copy(update={"model": ""}), None) == Health("scripted", 4096)
    assert list_models(engine.endpoint, None) == ["scripted"]
    assert not server.calls


@pytest.mark.parametrize("model", ["", "absent"])
def test_probe_lists_available_models(server, engine, model):
    server.models = ["one", "two"]
    health = probe_engine(engine.model_copy(update={"model": model}), None)
    assert health.fault is ErrorKind.MODEL_ABSENT
    assert "'one', 'two'" in health.message


def test_ollama_implies_latest_and_window_is_num_ctx(server):
    server.models = ["scripted:latest"]
    assert probe_engine(make_engine(server, "ollama", num_ctx=2000), None) == Health("scripted", 2000)


def test_llama_cpp_reports_slots(server):
    server.reports_slots, server.slots = True, 6
    assert probe_engine(make_engine(server, "openai"), None) == Health("scripted", 32768, 6)


@pytest.mark.parametrize(
    "endpoint", ["", "http://[", "http://127.0.0.1:port/api/chat", "http://a..b/api/chat"]
)
def test_probe_reports_invalid_endpoint(endpoint):
    assert probe_engine(Engine.model_construct(endpoint=endpoint), None).fault is ErrorKind.UNREACHABLE
