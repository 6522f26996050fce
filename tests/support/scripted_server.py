"""A model server on loopback whose replies come from a Python function.

    with ScriptedServer(slots=2) as server:
        server.reply = lambda call: format_verdict() if call.is_audit else format_files({"a.py": "X = 1"})
        engine = Engine(endpoint=server.get_endpoint("ollama"), model=server.models[0])

It implements the Ollama, OpenAI and Anthropic protocols, and streams each reply in chunks.
"""

import json
import re
import select
import socket
import socketserver
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote, urlsplit

PATHS = {"ollama": "/api/chat", "openai": "/v1/chat/completions", "anthropic": "/v1/messages"}


@dataclass
class ErrorReply:
    """An HTTP error instead of a reply."""

    status: int
    message: str = "scripted error"
    headers: dict = field(default_factory=dict)


@dataclass
class TruncatedReply:
    """A reply that ends at the token limit."""

    text: str


@dataclass
class InterruptedReply:
    """A stream that stops after `text`: with an error line, or else with nothing."""

    text: str = ""
    error: str = ""


@dataclass
class ToolCall:
    """A tool call in the protocol's native format. `text` holds its arguments, as JSON."""

    name: str
    text: str


@dataclass
class RawReply:
    """A response with status 200 and exactly these chunks."""

    chunks: Iterable[bytes]


def format_files(contents):
    """Format `contents` (path -> text) as a model reply: each path on a line, then a fenced block."""
    blocks = []
    for path, text in contents.items():
        fence = "```"
        while fence in text:
            fence += "`"
        lines = [text.removesuffix("\n")] if text else []
        blocks.append("\n".join([path, fence, *lines, fence, ""]))
    return "\n".join(blocks)


def format_verdict(result="pass", *issues):
    return json.dumps({"verdict": result, "issues": issues})


def make_reply_sequence(*replies):
    """Return a reply function that returns `replies` in order, and then repeats the last."""
    remaining, lock = deque(replies), threading.Lock()

    def reply(call):
        with lock:
            return remaining.popleft() if len(remaining) > 1 else remaining[0]

    return reply


@dataclass(eq=False)
class Call:
    protocol: str
    body: dict
    headers: dict  # names in lower case
    arrived: float = field(default_factory=time.monotonic)
    started: float | None = None  # when it got a slot
    ended: float | None = None
    is_disconnected: bool = False

    @property
    def prompt(self):
        system = [self.body["system"]] if "system" in self.body else []
        return "\n".join(system + [message["content"] for message in self.body["messages"]])

    @property
    def schema(self):
        return (
            self.body.get("format")
            or self.body.get("response_format", {}).get("json_schema", {}).get("schema")
            or self.body.get("output_config", {}).get("format", {}).get("schema")
        )

    @property
    def is_audit(self):
        return "verdict" in (self.schema or {}).get("properties", {})


class ScriptedServer:
    """Every public attribute may be changed while it runs."""

    def __init__(self, reply=None, *, slots=4, delay=0.0, models=("scripted",), window=32768):
        self.reply = reply or (lambda call: format_verdict() if call.is_audit else "OK")
        self.slots = slots
        self.delay = delay  # seconds in a slot before the first byte, or a function of the call
        self.piece_delay = 0.0
        self.piece_chars = 24
        self.models = list(models)
        self.window = window
        self.key = None  # when set, every route requires it
        self.reports_slots = False  # true: it describes itself as llama.cpp does, not as vLLM
        self.calls = []
        self.peak = 0  # the most calls in flight, queued ones included
        self.port = 0
        self._in_flight = []  # in order of arrival; the first `slots` of them hold a slot
        self._changed = threading.Condition()
        self._listener = None
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def is_listening(self):
        return self._listener is not None

    @property
    def in_flight(self):
        return len(self._in_flight)

    def get_endpoint(self, protocol="ollama"):
        return self.url + PATHS[protocol]

    def start(self):
        """Listen, on the previous port after a restart."""
        self._listener = _Listener(self)
        self.port = self._listener.server_address[1]
        threading.Thread(target=self._listener.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        """Close the listener and all open connections, as a killed server does."""
        listener, self._listener = self._listener, None
        if listener:
            listener.shutdown()
            listener.server_close()
            for connection in list(listener.connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def _hold_slot(self, call, check_client):
        try:
            with self._changed:
                self.calls.append(call)
                self._in_flight.append(call)
                self.peak = max(self.peak, len(self._in_flight))
                self._changed.notify_all()
                while self._in_flight.index(call) >= self.slots:
                    self._changed.wait(0.05)
                    check_client()
            call.started = time.monotonic()
            yield
        except OSError:
            call.is_disconnected = True
            raise
        finally:
            with self._changed:
                call.ended = time.monotonic()
                self._in_flight.remove(call)
                self._changed.notify_all()


class _Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024

    def __init__(self, server):
        super().__init__(("127.0.0.1", server.port), _RequestHandler)
        self.scripted = server
        self.connections = set()

    def process_request(self, request, address):
        self.connections.add(request)
        super().process_request(request, address)

    def close_request(self, request):
        self.connections.discard(request)
        super().close_request(request)


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def route_request(self):
        server, path = self.server.scripted, unquote(urlsplit(self.path).path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        headers = {name.lower(): value for name, value in self.headers.items()}
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        protocol = next((name for name, route in PATHS.items() if route == path), None)
        if server.key and key != server.key:
            self.send_error_reply(ErrorReply(401, f"Incorrect API key provided: {key}"), protocol)
        elif protocol:
            self.handle_chat(server, Call(protocol, body, headers))
        elif metadata := _get_metadata(server, path):
            self.send_json(200, metadata)
        else:
            self.send_error_reply(ErrorReply(404, "no such route"), protocol)

    do_GET = do_POST = route_request  # noqa: N815

    def handle_chat(self, server, call):
        model = call.body["model"]
        if not {model, f"{model}:latest"} & set(server.models):
            return self.send_error_reply(ErrorReply(404, f"model {model!r} not found"), call.protocol)
        # The slot is freed before the last bytes are sent, so a client's next call never overlaps this one.
        with server._hold_slot(call, lambda: self.sleep_or_abort(0)):
            self.sleep_or_abort(server.delay(call) if callable(server.delay) else server.delay)
            reply = server.reply(call)
            final_chunk = None if isinstance(reply, ErrorReply) else self.stream_reply(server, call, reply)
        if final_chunk is None:
            return self.send_error_reply(reply, call.protocol)
        self.send_chunk(final_chunk)
        return self.wfile.write(b"0\r\n\r\n")

    def stream_reply(self, server, call, reply):
        """Stream `reply` except for its final chunk, and return that chunk."""
        self.send_response(200)
        content_type = "application/x-ndjson" if call.protocol == "ollama" else "text/event-stream"
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if isinstance(reply, RawReply):
            for chunk in reply.chunks:
                self.send_chunk(chunk)
            return b""
        text = reply if isinstance(reply, str) else reply.text
        encoder = _ENCODERS[call.protocol](len(call.prompt) // 4 + 1, len(text) // 4 + 1)
        self.send_chunk(encoder.encode_start())
        if isinstance(reply, ToolCall):
            return encoder.encode_tool_call(reply.name, text) + encoder.encode_end(is_truncated=False)
        for fragment in re.findall(f".{{1,{server.piece_chars}}}", text, re.DOTALL):
            self.send_chunk(encoder.encode_text(fragment))
            self.sleep_or_abort(server.piece_delay)
        if isinstance(reply, InterruptedReply):
            return encoder.encode_error(reply.error) if reply.error else b""
        return encoder.encode_end(is_truncated=isinstance(reply, TruncatedReply))

    def sleep_or_abort(self, seconds):
        """Sleep for `seconds`. Raise ConnectionResetError as soon as the client disconnects."""
        poll = select.poll()
        poll.register(self.connection, select.POLLIN)
        if poll.poll(seconds * 1000):
            raise ConnectionResetError

    def send_chunk(self, data):
        if data:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def send_error_reply(self, error, protocol):
        detail = error.message if protocol == "ollama" else {"message": error.message}
        self.send_json(error.status, {"error": detail}, error.headers)

    def send_json(self, status, value, headers=None):
        data = json.dumps(value).encode()
        self.send_response(status)
        default_headers = {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, content in (default_headers | (headers or {})).items():
            self.send_header(name, content)
        self.end_headers()
        self.wfile.write(data)


def _get_metadata(server, path):
    window_fields = {} if server.reports_slots else {"max_model_len": server.window}
    routes = {
        "/api/version": {"version": "0.0.0"},
        "/api/tags": {"models": [{"name": model} for model in server.models]},
        "/api/show": {"model_info": {"general.architecture": "toy", "toy.context_length": server.window}},
        "/v1/models": {"data": [{"id": model} | window_fields for model in server.models]},
    }
    routes |= {f"/v1/models/{m}": {"id": m, "max_input_tokens": server.window} for m in server.models}
    if server.reports_slots:
        routes["/props"] = {
            "total_slots": server.slots,
            "default_generation_settings": {"n_ctx": server.window},
        }
    return routes.get(path)


def _encode_line(**fields):
    return json.dumps(fields, ensure_ascii=False).encode() + b"\n"


def _encode_sse(**fields):
    name = f"event: {fields['type']}\n".encode() if "type" in fields else b""
    return name + b"data: " + _encode_line(**fields) + b"\n"


@dataclass
class _Encoder:
    prompt_tokens: int
    reply_tokens: int


class _OllamaEncoder(_Encoder):
    def encode_start(self):
        return b""

    def encode_text(self, chunk):
        return _encode_line(message={"role": "assistant", "content": chunk}, done=False)

    def encode_tool_call(self, name, arguments):
        calls = [{"function": {"name": name, "arguments": json.loads(arguments)}}]
        return _encode_line(message={"role": "assistant", "content": "", "tool_calls": calls}, done=False)

    def encode_error(self, message):
        return _encode_line(error=message)

    def encode_end(self, is_truncated):
        reason = "length" if is_truncated else "stop"
        usage = {"prompt_eval_count": self.prompt_tokens, "eval_count": self.reply_tokens}
        return _encode_line(done=True, done_reason=reason, **usage)


class _OpenAiEncoder(_Encoder):
    def encode_start(self):
        return _encode_sse(choices=[{"index": 0, "delta": {"role": "assistant", "content": None}}])

    def encode_text(self, chunk):
        return _encode_sse(choices=[{"index": 0, "delta": {"content": chunk}}])

    def encode_tool_call(self, name, arguments):
        parts = [{"name": name}, {"arguments": arguments[:3]}, {"arguments": arguments[3:]}]
        deltas = ({"tool_calls": [{"index": 0, "function": part}]} for part in parts)
        return b"".join(_encode_sse(choices=[{"index": 0, "delta": delta}]) for delta in deltas)

    def encode_error(self, message):
        return _encode_sse(error={"message": message})

    def encode_end(self, is_truncated):
        choice = {"index": 0, "delta": {}, "finish_reason": "length" if is_truncated else "stop"}
        usage = {"prompt_tokens": self.prompt_tokens, "completion_tokens": self.reply_tokens}
        return _encode_sse(choices=[choice]) + _encode_sse(choices=[], usage=usage) + b"data: [DONE]\n\n"


class _AnthropicEncoder(_Encoder):
    def encode_start(self):
        usage = {"input_tokens": self.prompt_tokens, "output_tokens": 1}
        return _encode_sse(type="message_start", message={"usage": usage}) + _encode_sse(type="ping")

    def encode_text(self, chunk):
        return _encode_sse(type="content_block_delta", index=0, delta={"type": "text_delta", "text": chunk})

    def encode_tool_call(self, name, arguments):
        start = _encode_sse(
            type="content_block_start", index=0, content_block={"type": "tool_use", "name": name}
        )
        delta = {"type": "input_json_delta", "partial_json": arguments}
        return start + _encode_sse(type="content_block_delta", index=0, delta=delta)

    def encode_error(self, message):
        return _encode_sse(type="error", error={"type": "api_error", "message": message})

    def encode_end(self, is_truncated):
        delta = {"stop_reason": "max_tokens" if is_truncated else "end_turn"}
        totals = _encode_sse(type="message_delta", delta=delta, usage={"output_tokens": self.reply_tokens})
        return totals + _encode_sse(type="message_stop")


_ENCODERS = {"ollama": _OllamaEncoder, "openai": _OpenAiEncoder, "anthropic": _AnthropicEncoder}
