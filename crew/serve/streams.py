"""Long-running and streaming responses that are cancelled when the client disconnects."""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

import anyio
from fastapi import Response
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from crew.errors import CrewError, to_user_error
from crew.serve.errors import build_error_body, build_error_response
from crew.state.connection import RedisError

KEEPALIVE_SECONDS = 15
_CONTENT = {"text/event-stream": {"schema": {"type": "string"}}}
EVENT_STREAM: dict[int | str, Any] = {200: {"description": "Server-sent events", "content": _CONTENT}}

Headers = list[tuple[bytes, bytes]]


class ResponseWriter:
    def __init__(self, send: Send) -> None:
        self._send = send
        self.has_sent_headers = False

    async def send_headers(self, status: int, headers: Headers) -> None:
        self.has_sent_headers = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, data: bytes) -> None:
        if data:  # an empty chunk would terminate a chunked body
            await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def finish_body(self) -> None:
        await self._send({"type": "http.response.body"})

    async def send_json(self, document: BaseModel) -> None:
        await self.send_headers(200, [(b"content-type", b"application/json")])
        await self.write(document.model_dump_json().encode())
        await self.finish_body()


class CancellableResponse(Response):
    """Runs `handler` and cancels it if the client disconnects, even before the status is sent."""

    def __init__(self, handler: Callable[[ResponseWriter], Awaitable[None]]) -> None:
        super().__init__()
        self._handler = handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        writer = ResponseWriter(send)

        async def cancel_on_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            task_group.cancel_scope.cancel()

        async with anyio.create_task_group() as task_group:
            task_group.start_soon(cancel_on_disconnect)
            try:
                await self._handler(writer)
            except (CrewError, OSError, RedisError) as error:
                # After the headers, leave the body unterminated so that the client detects the error.
                if not writer.has_sent_headers:
                    await build_error_response(to_user_error(error))(scope, receive, send)
            task_group.cancel_scope.cancel()


def encode_event(name: str | None, data: str, event_id: int | None = None) -> bytes:
    return format_sse_event(event=name, data_str=data, id=None if event_id is None else str(event_id))


def stream_events(chunks: AsyncGenerator[bytes, None]) -> CancellableResponse:
    return CancellableResponse(partial(write_events, chunks))


async def write_events(chunks: AsyncGenerator[bytes, None], writer: ResponseWriter) -> None:
    """Write `chunks`, which may yield b"" while idle, with keep-alives. An error is the last event."""
    await writer.send_headers(200, [(b"content-type", b"text/event-stream; charset=utf-8")])
    last_write_time = time.monotonic()
    try:
        async with aclosing(chunks):
            async for chunk in chunks:
                if chunk or time.monotonic() - last_write_time > KEEPALIVE_SECONDS:
                    await writer.write(chunk or KEEPALIVE_COMMENT)
                    last_write_time = time.monotonic()
    except (CrewError, OSError, RedisError) as error:
        await writer.write(encode_event("error", build_error_body(to_user_error(error)).model_dump_json()))
    await writer.finish_body()
