"""Host, origin, token and body-size checks for every request, as low-overhead ASGI middleware."""

import base64
import secrets
from collections.abc import Iterable

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crew.plan.load import MAX_PLAN_BYTES
from crew.serve.errors import ApiError, build_error_response

MAX_BODY_BYTES = MAX_PLAN_BYTES
LOOPBACK = ("localhost", "127.0.0.1", "::1")

_TOO_LARGE = f"The request's body is over the limit of {MAX_BODY_BYTES >> 20} MB"
# Browsers scope Basic credentials to a port; a cookie would be sent to every server on localhost.
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="LocalCrew: any name, and the token as the password"'}
_SECURITY_HEADERS = (
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'",
    ),
)


class AccessMiddleware:
    def __init__(self, app: ASGIApp, token: str, hosts: Iterable[str] = ()) -> None:
        self._app, self._token = app, token.encode()
        self._hosts = {host.strip("[]").lower() for host in (*LOOPBACK, *hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_SECURITY_HEADERS]
            await send(message)

        if error := self._find_error(scope):
            response = build_error_response(error, _CHALLENGE if error.status == 401 else None)
            return await response(scope, receive, send_with_headers)
        return await self._app(scope, _limit_body_size(receive), send_with_headers)

    def _find_error(self, scope: Scope) -> ApiError | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        # DNS rebinding needs a host name, so the server's own IP address is always accepted.
        if (name := _strip_port(host)) not in self._hosts and name != scope["server"][0]:
            remediation = "Use its address, or start it with --allow-host NAME."
            return ApiError(403, "The Host header does not name this server.", remediation)
        if _is_cross_origin(scope, headers, host):
            return ApiError(403, "A page of another origin may not call this server.", "Use /docs.")
        if not secrets.compare_digest(_extract_token(headers.get("authorization", "")), self._token):
            remediation = "Send `Authorization: Bearer TOKEN`. The token is in serve.token in CREW_HOME."
            return ApiError(401, "The token is missing or wrong.", remediation)
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:  # uvicorn validated the number
            return ApiError(413, f"{_TOO_LARGE}.", "Send a smaller body.")
        return None


def _strip_port(host: str) -> str:
    """Strip the port, which differs from the server's when the client uses a tunnel."""
    name, colon, port = host.rpartition(":")
    return (name if colon and port.isdecimal() else host).strip("[]")


def _is_cross_origin(scope: Scope, headers: Headers, host: str) -> bool:
    if "origin" in headers:
        return headers["origin"].lower() not in (f"http://{host}", f"https://{host}")
    # Browsers omit Origin for images and scripts. Allow only navigation to /docs.
    is_link = scope["path"] == "/docs" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_link


def _extract_token(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).partition(b":")[2].strip()
        except ValueError:
            return b""
    return value.strip().encode() if scheme.lower() == "bearer" else b""


def _limit_body_size(receive: Receive) -> Receive:
    """Enforce MAX_BODY_BYTES on a chunked body, which has no Content-Length."""
    size = 0

    async def receive_message() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_BODY_BYTES:
            raise HTTPException(413, _TOO_LARGE)
        return message

    return receive_message
