"""Download of an untrusted URL, with limits on addresses, redirects and size.

It is asynchronous only to enforce a total deadline: a socket timeout restarts with each byte received.
"""

import asyncio
import socket
import zlib
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx

from crew import __version__
from crew.web.errors import WebError

MAX_REDIRECTS = 5
CONNECT_SECONDS = 5  # per address, so that an unreachable one leaves time for the next
HTML_TYPES = ("text/html", "application/xhtml+xml")

_OTHER_TEXT_TYPES = ("application/json", "application/xml", "application/rss+xml", "application/atom+xml")
_HEADERS = {"User-Agent": f"LocalCrew/{__version__}", "Accept": "text/*", "Accept-Encoding": "gzip"}

Resolver = Callable[[str], Sequence[str]]
AddressFilter = Callable[[str], bool]


@dataclass(frozen=True, slots=True)
class Download:
    media_type: str
    content_type: str  # the whole header, with its charset
    body: bytes


def resolve_host(host: str) -> list[str]:
    return [str(entry[4][0]) for entry in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


async def download_url(start_url: str, max_bytes: int, allowed: AddressFilter, resolve: Resolver) -> Download:
    url = httpx.URL(start_url)
    for _ in range(MAX_REDIRECTS + 1):
        async with _open_response(url, await resolve_allowed_ips(url, allowed, resolve)) as response:
            if not response.has_redirect_location:
                return await _read_body(response, max_bytes)
            url = url.join(response.headers["Location"])
    raise WebError(f"more than {MAX_REDIRECTS} redirects")


async def resolve_allowed_ips(url: httpx.URL, allowed: AddressFilter, resolve: Resolver) -> Sequence[str]:
    if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) <= 65535:
        raise WebError("not an http or https address")
    # asyncio.run would join the loop's default executor, even after the deadline.
    lookup = ThreadPoolExecutor(1)
    pending = lookup.submit(resolve, url.raw_host.decode())
    lookup.shutdown(wait=False)
    ips = await asyncio.wrap_future(pending)
    if not all(map(allowed, ips)):
        raise WebError("not a public address")
    return ips


@asynccontextmanager
async def _open_response(url: httpx.URL, ips: Sequence[str]) -> AsyncIterator[httpx.Response]:
    """Connect directly to one of the validated `ips`, which prevents DNS rebinding."""
    # A bare transport has no proxy, cookies, credentials or redirects. Each hop gets its own,
    # as a pooled connection was verified for another name.
    async with httpx.AsyncHTTPTransport() as transport:
        reason = "the name has no address"
        for ip in ips:
            request = httpx.Request(
                "GET",
                url.copy_with(host=ip),
                headers={"Host": url.netloc.decode(), **_HEADERS},
                extensions={"sni_hostname": url.raw_host.decode(), "timeout": {"connect": CONNECT_SECONDS}},
            )
            try:
                response = await transport.handle_async_request(request)
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                reason = str(error) or "connection timed out"
                continue
            yield response
            return
        raise WebError(f"cannot connect: {reason}")


async def _read_body(response: httpx.Response, max_bytes: int) -> Download:
    """Read the first `max_bytes` of the body, counted after decompression."""
    if not response.is_success:
        raise WebError(f"the server answered {response.status_code}")
    content_type = response.headers.get("Content-Type", "")
    media_type = content_type.partition(";")[0].strip().lower()
    if not media_type.startswith("text/") and media_type not in HTML_TYPES + _OTHER_TEXT_TYPES:
        raise WebError(f"not text: {media_type or 'it has no type'}")
    encoding = response.headers.get("Content-Encoding", "").lower()
    if encoding not in ("", "identity", "gzip"):
        raise WebError(f"unsupported Content-Encoding: {encoding}")

    # httpx would decompress each chunk without a limit, and a chunk can expand a thousandfold.
    gzip = zlib.decompressobj(16 + zlib.MAX_WBITS)
    body = bytearray()
    async for chunk in response.aiter_raw():
        remaining = max_bytes - len(body)
        body += gzip.decompress(chunk, remaining) if encoding == "gzip" else chunk[:remaining]
        if len(body) == max_bytes or gzip.eof:
            break
    return Download(media_type, content_type, bytes(body))
