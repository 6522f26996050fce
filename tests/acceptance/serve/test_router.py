import asyncio
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.serve.router.upstream import mask_key, resolve_route
from tests.support.polling import wait_until
from tests.support.scripted_server import ErrorReply, RawReply, ScriptedServer

CHAT = "/fleet/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]


def post_chat(served, model):
    return served.http.post(CHAT, json={"model": model, "messages": HELLO, "stream": True})


@contextmanager
def open_chat_request(served, model):
    """Send a request, and disconnect when the block exits."""
    body, url = json.dumps({"model": model, "messages": HELLO}), httpx.URL(served.url)
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {served.token}\r\n"
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        yield


@contextmanager
def register_machine(served, name, server, **fields):
    response = served.http.post(
        "/machines", json={"name": name, "endpoint": server.get_endpoint("openai")} | fields
    )
    assert response.status_code == 201, response.text
    yield response.json()
    assert served.http.delete(f"/machines/{name}").status_code == 204


def test_openai_client_lists_models_and_streams_reply(served):
    client = served.create_openai_client()
    assert {model.id: model.engines for model in client.models.list()} == {
        "small": {"intern": "local"},
        "large": {"manager": "local", "paid": "paid"},
        "huge": {"expensive": "paid"},
    }
    assert client.models.retrieve("small").id == "small"
    stream = client.chat.completions.create(model="small", messages=HELLO, stream=True)
    assert "".join(item.choices[0].delta.content or "" for item in stream if item.choices) == "Hello there"
    with pytest.raises(openai.NotFoundError, match="huge, large, small"):
        client.chat.completions.create(model="absent", messages=HELLO)


def test_response_bytes_stream_unmodified(served):
    first, rest, read_event = b'data: {"a":  "\xe2\x80', b'\xa8"}\r\n\r\n: note\n\n\xff', threading.Event()

    def iter_chunks():
        yield first
        assert read_event.wait(60)
        yield rest

    served.cli.manager.reply = lambda call: RawReply(iter_chunks())
    body = {"model": "large", "messages": HELLO, "unheard_of": [1.5, None]}
    with served.http.stream("POST", CHAT, json=body, headers={"Cookie": "a=b"}) as response:
        parts = response.iter_raw()
        assert next(parts) == first
        read_event.set()
        assert b"".join(parts) == rest
    (call,) = served.cli.manager.calls
    assert (call.body, response.headers["content-type"]) == (body, "text/event-stream")
    assert not {"authorization", "cookie"} & call.headers.keys()


def test_disconnect_during_stream_cancels_upstream_call(served):
    served.cli.intern.piece_delay = 100
    with served.create_openai_client().chat.completions.create(
        model="small", messages=HELLO, stream=True
    ) as stream:
        next(stream)
    wait_until(lambda: served.cli.intern.calls[0].is_disconnected)


def test_disconnect_before_first_byte_cancels_call_and_frees_slot(served):
    server = served.cli.intern
    server.delay = 100
    with (
        open_chat_request(served, "small"),
        open_chat_request(served, "small"),
        open_chat_request(served, "small"),
    ):
        wait_until(lambda: server.in_flight == 2)
    wait_until(lambda: all(call.is_disconnected for call in server.calls))
    server.delay = 0
    assert post_chat(served, "small").status_code == 200


def test_concurrency_reaches_but_never_exceeds_host_slots(served):
    server = served.cli.intern

    def build_reply(call):
        wait_until(lambda: server.peak >= 2)
        time.sleep(0.05)
        return "ok"

    server.reply = build_reply
    with ThreadPoolExecutor(8) as pool:
        assert {
            response.status_code for response in pool.map(lambda _: post_chat(served, "small"), range(8))
        } == {200}
    assert server.peak == 2


def test_paid_engine_is_announced_fallback(served):
    cli = served.cli
    cli.manager.reply = lambda call: ErrorReply(500, "bad day")
    response = post_chat(served, "large")
    assert (response.status_code, response.headers["x-crew-tier"], cli.paid.calls) == (500, "local", [])
    cli.manager.stop()
    try:
        response = post_chat(served, "large")
    finally:
        cli.manager.start()
    assert (response.status_code, response.headers["x-crew-tier"]) == (200, "paid")
    assert "manager: unreachable" in response.headers["x-crew-paid-reason"]
    assert "PAID engine paid: manager: unreachable" in served.read_log()
    assert cli.paid.calls[0].headers["authorization"] == f"Bearer {cli.paid.key}"
    wait_until(lambda: post_chat(served, "large").headers["x-crew-tier"] == "local")


@pytest.mark.parametrize(("status", "expected_status"), [(401, 502), (400, 400), (307, 502)])
def test_engine_key_is_never_returned(served, status, expected_status):
    paid = served.cli.paid
    paid.reply = lambda call: ErrorReply(status, f"bad key {paid.key}", {"X-Request-Id": paid.key})
    response = post_chat(served, "huge")
    assert response.status_code == expected_status
    assert paid.key not in response.text + str(response.headers.raw)


def test_key_masking_preserves_other_bytes(served):
    parts = [b"data: ask", b"s", b"k-01", b" s"]
    served.cli.paid.reply = lambda call: RawReply([*parts, served.cli.paid.key.encode(), b"s"])
    assert post_chat(served, "huge").content == b"".join(parts) + b"[key]s"


def test_upstream_reset_leaves_response_unterminated(served):
    def iter_chunks():
        yield b"data: 1\n\n"
        raise ConnectionResetError

    served.cli.intern.reply = lambda call: RawReply(iter_chunks())
    with pytest.raises(httpx.RemoteProtocolError):
        post_chat(served, "small")


def test_registered_machine_is_weighted_and_fails_over(served):
    with (
        ScriptedServer(models=["small"]) as server,
        register_machine(served, "laptop", server, weight=3) as machine,
    ):
        assert machine["model"] == "small"
        assert "[engines.laptop]" in (served.cli.machine.home / "config.toml").read_text()
        assert {item["name"]: item["answers"] for item in served.http.get("/machines").json()}["laptop"]
        assert [post_chat(served, "small").headers["x-crew-engine"] for _ in range(8)].count("laptop") == 6
        server.reply = lambda call: ErrorReply(503)
        assert {post_chat(served, "small").status_code for _ in range(4)} == {200}
        server.stop()
        assert {post_chat(served, "small").headers["x-crew-engine"] for _ in range(4)} == {"intern"}
    assert "laptop" not in served.http.get("/machines").text


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"name": "intern"}, 409),
        ({"name": "a b"}, 422),
        ({"name": "_other"}, 422),
        ({"model": "x"}, 400),
        ({"api_key_env": "HOME"}, 422),
    ],
)
def test_invalid_machine_is_not_registered(served, fields, status):
    body = {"name": "other", "endpoint": served.cli.intern.get_endpoint()} | fields
    assert served.http.post("/machines", json=body).status_code == status
    assert "other" not in served.http.get("/machines").text


@pytest.mark.parametrize(
    ("suffix", "protocol"),
    [("api/chat", "ollama"), ("v1/chat/completions", "openai"), ("v1/messages", "anthropic")],
)
def test_route_keeps_endpoint_path_prefix(suffix, protocol):
    assert (
        resolve_route(f"http://box/llm/{suffix}", protocol, "embeddings")[0] == "http://box/llm/v1/embeddings"
    )


@given(st.lists(st.text("abk", max_size=6)), st.text("abk", min_size=1, max_size=4))
def test_key_is_masked_for_any_chunk_boundaries(parts, key):
    async def iter_chunks():
        for chunk in parts:
            yield chunk.encode()

    async def join_chunks():
        return b"".join([chunk async for chunk in mask_key(iter_chunks(), key.encode())])

    assert asyncio.run(join_chunks()).decode() == "".join(parts).replace(key, "[key]")
