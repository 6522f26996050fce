"""Keep-alive HTTP client for the OpenAI-compatible routes of an engine's server.

It uses aiohttp: httpx's async client accounted for two thirds of the router's time to first token.
"""

from collections.abc import AsyncIterator
from functools import cache, cached_property

import aiohttp
import httpx

from crew.engines import openai
from crew.engines.adapter import replace_route
from crew.engines.transport import COMMON_HEADERS, CONNECT_SECONDS, get_proxy, get_tls_context
from crew.serve.router.registry import EngineEntry

RESPONSE_TIMEOUT_SECONDS = 600
MASK = b"[key]"

# By protocol: the endpoint's suffix, and the prefix of OpenAI-compatible routes that replaces it.
_PATH_REWRITES = {
    "ollama": ("/api/chat", "/v1/"),
    "openai": ("/chat/completions", "/"),
    "anthropic": ("/messages", "/"),
}
_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS, sock_read=RESPONSE_TIMEOUT_SECONDS)
_HEADERS = {**COMMON_HEADERS, "Connection": "keep-alive"}
KEEPALIVE_SECONDS = 4  # vLLM and llama.cpp close idle connections after 5 s


class UpstreamClient:
    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """Created lazily, because it requires a running event loop."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEPALIVE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=_TIMEOUT,
        )

    async def post_json(self, entry: EngineEntry, route: str, body: bytes) -> aiohttp.ClientResponse:
        """Send `body` without any client header, so that the server's token cannot leak upstream."""
        url, proxy = resolve_route(entry.engine.endpoint, entry.engine.protocol, route)
        return await self._session.post(
            url,
            data=body,
            headers=_HEADERS | openai.build_headers(entry.key),
            proxy=proxy,
            ssl=get_tls_context(url.lower().startswith("https")),
            allow_redirects=False,
        )

    async def close(self) -> None:
        await self._session.close()


@cache
def resolve_route(endpoint: str, protocol: str, route: str) -> tuple[str, str | None]:
    """Return the URL of `route` and the HTTP proxy to use for it."""
    suffix, prefix = _PATH_REWRITES[protocol]
    url = replace_route(endpoint, suffix, prefix + route)
    return url, get_proxy(httpx.URL(url))


async def mask_key(chunks: AsyncIterator[bytes], key: bytes) -> AsyncIterator[bytes]:
    """Replace `key` with MASK, buffering only a chunk suffix that could be the start of `key`."""
    buffered = b""
    async for chunk in chunks:
        *segments, rest = (buffered + chunk).split(key)
        starts = range(max(len(rest) - len(key) + 1, 0), len(rest))
        split_index = next((start for start in starts if key.startswith(rest[start:])), len(rest))
        buffered = rest[split_index:]
        yield MASK.join([*segments, rest[:split_index]])
    yield buffered
