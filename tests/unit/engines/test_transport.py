import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.engines import anthropic
from crew.engines.adapter import replace_route
from crew.engines.call import ErrorKind
from crew.engines.errors import classify_error, make_server_error
from crew.engines.transport import get_proxy, split_lines


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (400, "unknown field", ErrorKind.REJECTED),
        (400, "Your credit balance is too low", ErrorKind.CREDIT_SPENT),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", ErrorKind.OVER_WINDOW),
        (400, "request (9000 tokens) exceeds the available context size", ErrorKind.OVER_WINDOW),
        (401, "", ErrorKind.KEY_REFUSED),
        (402, "", ErrorKind.CREDIT_SPENT),
        (404, "", ErrorKind.MODEL_ABSENT),
        (429, "slow down", ErrorKind.RATE_LIMITED),
        (429, '{"error": {"code": "insufficient_quota"}}', ErrorKind.CREDIT_SPENT),
        (429, "You have reached your spend limit", ErrorKind.CREDIT_SPENT),
        (500, "device busy", ErrorKind.SERVER_ERROR),
        (503, "server busy, please try again.  maximum pending requests exceeded", ErrorKind.RATE_LIMITED),
        (503, "no healthy upstream", ErrorKind.SERVER_ERROR),
        (504, "", ErrorKind.SERVER_ERROR),
        (529, "", ErrorKind.RATE_LIMITED),
    ],
)
def test_errors_are_classified(status, body, kind):
    assert classify_error(status, body) is kind


@given(st.text(), st.integers(0, 600), st.text())
def test_error_message_is_short_printable_and_redacted(text, padding, retry_after):
    message = make_server_error(500, "x" * padding + "sk-secret" + text, "sk-secret", retry_after).message
    assert message.isprintable()
    assert len(message) < 520
    assert "sk-" not in message


@given(st.lists(st.binary(max_size=8) | st.just(b"\n") | st.just("\u2028".encode())))
def test_line_splitting_is_independent_of_chunking(chunks):
    assert list(split_lines(iter(chunks))) == [line.strip() for line in b"".join(chunks).split(b"\n")]


def test_only_public_hosts_use_proxy(monkeypatch):
    monkeypatch.setenv("http_proxy", "proxy.example:3128")
    monkeypatch.setenv("no_proxy", "inside.example")
    direct = ["localhost", "[::1]", "192.168.1.5", "100.64.0.7", "gpu-box", "box.local", "inside.example"]
    assert [host for host in direct if get_proxy(httpx.URL(f"http://{host}"))] == []
    assert get_proxy(httpx.URL("http://api.example")) == "http://proxy.example:3128"


def test_replace_route_keeps_prefix_and_query():
    assert (
        replace_route("http://h/llm/v1/messages/?v=1", "/messages", "/models") == "http://h/llm/v1/models?v=1"
    )


def test_cached_prompt_tokens_are_counted():
    usage = b'{"input_tokens": 7, "cache_read_input_tokens": 29}'
    line = b'data: {"type": "message_start", "message": {"usage": %s}}' % usage
    assert anthropic.parse_chunk(line).prompt_tokens == 36
