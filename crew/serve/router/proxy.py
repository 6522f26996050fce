"""Forwards a request to an engine and streams the response back unmodified."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, cast
from urllib.parse import quote

import aiohttp
import anyio
from fastapi import Depends, Request

from crew.diagnostics.engine_status import get_remediation
from crew.engines.call import ErrorKind
from crew.serve.errors import ApiError
from crew.serve.router.registry import EngineEntry, EngineRegistry
from crew.serve.router.upstream import RESPONSE_TIMEOUT_SECONDS, UpstreamClient, mask_key
from crew.serve.streams import ResponseWriter

FORWARDED_HEADERS = (b"content-type", b"retry-after", b"x-request-id")
MIN_SECRET_CHARS = 16  # shorter keys are placeholders such as `EMPTY`, which a reply may contain


@dataclass(frozen=True, slots=True)
class ProxyRequest:
    route: str
    model: str
    body: bytes


@dataclass(frozen=True, slots=True)
class Proxy:
    registry: EngineRegistry
    upstream: UpstreamClient
    notify: Callable[[str], None]

    async def forward_request(self, call: ProxyRequest, writer: ResponseWriter) -> None:
        tried: set[str] = set()
        with anyio.move_on_after(RESPONSE_TIMEOUT_SECONDS) as timeout_scope:
            while True:
                async with self.registry.acquire_slot(call.model, tried) as (entry, paid_reason):
                    tried.add(entry.name)
                    if paid_reason:
                        self.notify(f"A call for {call.model} uses PAID engine {entry.name}: {paid_reason}")
                    if not (response := await self._send_request(entry, call)):
                        continue
                    try:
                        if _should_fail_over(response) and self.registry.has_local_engine(call.model, tried):
                            continue
                        timeout_scope.deadline = float("inf")
                        await self._forward_response(response, entry, paid_reason, writer)
                    finally:
                        response.release()  # closes the connection if the body is unfinished
                return await writer.finish_body()
        raise ApiError(504, f"No engine responded within {RESPONSE_TIMEOUT_SECONDS} s.", "See `crew doctor`.")

    async def _send_request(
        self, entry: EngineEntry, call: ProxyRequest, *, retry: bool = True
    ) -> aiohttp.ClientResponse | None:
        try:
            return await self.upstream.post_json(entry, call.route, call.body)
        except (aiohttp.ClientConnectorError, TimeoutError) as error:
            self.registry.mark_unreachable(entry, f"cannot connect: {error.strerror or 'timed out'}")
        except aiohttp.ClientError:
            # Retry once: a keep-alive connection may have just closed. A paid call may already be billed.
            if retry and entry.engine.tier == "local":
                return await self._send_request(entry, call, retry=False)
            self.registry.mark_unreachable(entry, "the connection closed before any response")
        return None

    async def _forward_response(
        self, response: aiohttp.ClientResponse, entry: EngineEntry, paid_reason: str, writer: ResponseWriter
    ) -> None:
        status = response.status
        if status in (401, 403):  # if forwarded, it would seem to reject our token, and might quote the key
            remediation = get_remediation(ErrorKind.KEY_REFUSED, entry.engine, had_key=bool(entry.key))
            raise ApiError(502, f"The server of {entry.name} rejected its key (HTTP {status}).", remediation)
        if 300 <= status < 400:
            remediation = "Set its endpoint to the final address."
            raise ApiError(502, f"The server of {entry.name} answered with a redirect.", remediation)
        key = (entry.key or "").encode()
        is_secret = len(key) >= (MIN_SECRET_CHARS if status < 300 else 1)
        headers = [
            (name.lower(), value)
            for name, value in response.raw_headers
            if name.lower() in FORWARDED_HEADERS and not (is_secret and key in value)
        ]
        crew_headers = {"engine": entry.name, "tier": entry.engine.tier, "paid-reason": paid_reason}
        for name, text in crew_headers.items():
            if text:
                headers.append((f"x-crew-{name}".encode(), quote(text[:500], " :;,()/'").strip().encode()))
        await writer.send_headers(status, headers)
        try:
            chunks = response.content.iter_any()
            async for chunk in mask_key(chunks, key) if is_secret else chunks:
                await writer.write(chunk)
        except aiohttp.ClientError:
            self.notify(cause := f"The response of {entry.name} was interrupted.")
            raise ApiError(502, cause, "See its server's log.") from None


def _should_fail_over(response: aiohttp.ClientResponse) -> bool:
    return response.status >= 500 or response.status in (401, 403, 404, 429)


async def _get_proxy(request: Request) -> Proxy:
    return cast(Proxy, request.app.state.proxy)


ProxyDependency = Annotated[Proxy, Depends(_get_proxy)]
