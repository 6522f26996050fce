"""A loopback SOCKS5 proxy that connects only to allowed addresses.

A browser's request interception misses redirects and WebSockets, and resolves each name a second time.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from ipaddress import ip_address

import httpx

from crew.web.download import CONNECT_SECONDS, AddressFilter, Resolver, resolve_allowed_ips
from crew.web.errors import WebError

_NO_AUTHENTICATION = b"\x05\x00"
_CONNECTED, _REFUSED = (bytes([5, code, 0, 1, 0, 0, 0, 0, 0, 0]) for code in (0, 2))
_CONNECT, _IPV4, _NAME = 1, 1, 3

_Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@asynccontextmanager
async def run_filtering_proxy(allowed: AddressFilter, resolve: Resolver) -> AsyncIterator[str]:
    """Run the proxy and yield its URL."""

    async def handle_client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.CancelledError):
            try:
                host, port = await _read_destination(reader, writer)
                remote_reader, remote_writer = await _connect_upstream(host, port, allowed, resolve)
            except (WebError, OSError, ValueError, httpx.InvalidURL):
                writer.write(_REFUSED)
                return
            writer.write(_CONNECTED)
            await asyncio.gather(_copy_stream(reader, remote_writer), _copy_stream(remote_reader, writer))

    with closing(await asyncio.start_server(handle_client, "127.0.0.1", 0)) as server:
        yield f"socks5://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def _read_destination(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> tuple[str, int]:
    _, method_count = await reader.readexactly(2)
    await reader.readexactly(method_count)
    writer.write(_NO_AUTHENTICATION)
    _, command, _, address_type = await reader.readexactly(4)
    if command != _CONNECT:
        raise WebError("unsupported SOCKS command")
    if address_type == _NAME:
        host = (await reader.readexactly((await reader.readexactly(1))[0])).decode()
    else:
        host = str(ip_address(await reader.readexactly(4 if address_type == _IPV4 else 16)))
    return host, int.from_bytes(await reader.readexactly(2))


async def _connect_upstream(host: str, port: int, allowed: AddressFilter, resolve: Resolver) -> _Stream:
    for ip in await resolve_allowed_ips(httpx.URL(scheme="http", host=host), allowed, resolve):
        with suppress(OSError):
            return await asyncio.wait_for(asyncio.open_connection(ip, port), CONNECT_SECONDS)
    raise WebError("cannot connect")


async def _copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
            await writer.drain()
