"""HTTP transport for model servers. Each call has its own connection, so that an abort can close it."""

import ipaddress
import json
import socket
import ssl
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, ConfigDict, ValidationError

from crew.abort import AbortSignal
from crew.engines.call import EngineError, ErrorKind
from crew.engines.errors import make_server_error

CONNECT_SECONDS = 5
PROBE_SECONDS = 5
MAX_LINE_BYTES = 16 << 20
MAX_STREAM_BYTES = 256 << 20
MAX_ERROR_BYTES = 64 << 10
PRIVATE_SUFFIXES = (".localhost", ".local", ".lan", ".internal", ".home.arpa", ".ts.net")


class WireModel(BaseModel):
    """Base class for the subset of a server's response fields that is read."""

    model_config = ConfigDict(defer_build=True, protected_namespaces=())


W = TypeVar("W", bound=WireModel)


def parse_response(model: type[W], data: bytes) -> W:
    try:
        return model.model_validate_json(data)
    except ValidationError:
        raise EngineError(ErrorKind.SERVER_ERROR, "the response is not in the endpoint's protocol") from None


def is_private(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(PRIVATE_SUFFIXES)


def get_proxy(url: httpx.URL) -> str | None:
    if is_private(url.host) or urllib.request.proxy_bypass(url.host):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


@cache
def get_tls_context(is_https: bool) -> ssl.SSLContext:
    # Loading the CA certificates takes tens of milliseconds, so plain HTTP skips it.
    return httpx.create_ssl_context() if is_https else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@dataclass(frozen=True, slots=True)
class HttpClient:
    headers: Mapping[str, str] = field(repr=False)
    key: str | None = field(repr=False)
    timeout: float = PROBE_SECONDS
    abort: AbortSignal = field(default_factory=AbortSignal)

    def fetch_json(self, url: str, model: type[W], body: Mapping[str, Any] | None = None) -> W:
        with self._open_response(url, body) as response:
            return parse_response(model, _read_body(response, MAX_LINE_BYTES))

    @contextmanager
    def stream_lines(self, url: str, body: Mapping[str, Any]) -> Iterator[Iterator[bytes]]:
        """Yield the response's lines. Exiting the context closes the connection."""
        with self._open_response(url, body) as response:
            yield split_lines(response.iter_raw())

    @contextmanager
    def _open_response(self, url: str, body: Mapping[str, Any] | None) -> Iterator[httpx.Response]:
        self.abort.raise_if_triggered()
        if self.key and not (self.key.isascii() and self.key.isprintable()):
            raise EngineError(ErrorKind.KEY_REFUSED, "the API key is not printable ASCII")
        try:
            with ExitStack() as stack:
                response = self._send_request(url, body, stack)
                if response.status_code != 200:
                    error_body = _read_body(response, MAX_ERROR_BYTES).decode(errors="replace")
                    retry_after = response.headers.get("retry-after", "")
                    raise make_server_error(response.status_code, error_body, self.key, retry_after)
                yield response
        except (httpx.TransportError, httpx.InvalidURL) as error:
            self.abort.raise_if_triggered()
            raise self._translate_error(error) from None

    def _send_request(self, url: str, body: Mapping[str, Any] | None, stack: ExitStack) -> httpx.Response:
        def register_abort_handler(event: str, info: dict[str, Any]) -> None:
            if event.endswith("connect_tcp.complete"):
                stack.callback(info["return_value"].close)
                # A duplicate descriptor stays valid after TLS wraps the original.
                duplicate = stack.enter_context(info["return_value"].get_extra_info("socket").dup())
                stack.enter_context(self.abort.interrupt_with(lambda: _shut_down_socket(duplicate)))

        timeout = httpx.Timeout(self.timeout, connect=min(self.timeout, CONNECT_SECONDS))
        request = httpx.Request(
            "GET" if body is None else "POST",
            url,
            headers={**COMMON_HEADERS, **self.headers},
            content=None if body is None else json.dumps(body).encode(),
            extensions={"timeout": timeout.as_dict(), "trace": register_abort_handler},
        )
        try:
            tls = get_tls_context(request.url.scheme == "https")
            transport = httpx.HTTPTransport(verify=tls, proxy=get_proxy(request.url))
        except (ValueError, ImportError, OSError):
            raise EngineError(ErrorKind.UNREACHABLE, "invalid proxy or certificate variables") from None
        response = stack.enter_context(transport).handle_request(request)
        stack.callback(response.close)
        return response

    def _translate_error(self, error: Exception) -> EngineError:
        if isinstance(error, httpx.ReadTimeout | httpx.WriteTimeout):
            return EngineError(ErrorKind.SERVER_ERROR, f"the server sent nothing for {self.timeout:g} s")
        if isinstance(error, httpx.ReadError | httpx.WriteError | httpx.CloseError | httpx.ProtocolError):
            return EngineError(ErrorKind.SERVER_ERROR, "the connection broke before the reply was complete")
        return EngineError(ErrorKind.UNREACHABLE, f"cannot connect: {error}")


COMMON_HEADERS = {
    "Content-Type": "application/json",
    "Accept-Encoding": "identity",
    "Connection": "close",
    "User-Agent": "localcrew",
}


def _shut_down_socket(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _read_body(response: httpx.Response, max_bytes: int) -> bytes:
    data = bytearray()
    for chunk in response.iter_raw():
        data += chunk
        if len(data) >= max_bytes:
            break
    return bytes(data[:max_bytes])


def get_event_data(line: bytes) -> bytes:
    """Return the payload of a server-sent event line; empty for comments and other fields."""
    return line[5:].strip() if line.startswith(b"data:") else b""


def split_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Split as bytes, since splitting decoded text would also break a line at U+2028."""
    pending, total = bytearray(), 0
    for chunk in chunks:
        total += len(chunk)
        *line_ends, rest = chunk.split(b"\n")
        for line_end in line_ends:
            yield bytes(pending + line_end).strip()
            pending.clear()
        pending += rest
        if len(pending) > MAX_LINE_BYTES or total > MAX_STREAM_BYTES:
            raise EngineError(ErrorKind.SERVER_ERROR, "the response exceeds the line or stream size limit")
    yield bytes(pending).strip()
