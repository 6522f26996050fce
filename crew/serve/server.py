"""Creates the listening socket and the uvicorn server."""

import asyncio
import logging
import socket
from collections.abc import Iterable
from dataclasses import replace

import uvicorn

from crew.errors import CrewError
from crew.runs.agent import build_goal_request
from crew.runs.prepare import prepare_plan
from crew.serve.app import build_app
from crew.serve.context import ServerContext
from crew.serve.guard import AccessMiddleware

SHUTDOWN_TIMEOUT_SECONDS = 2


def validate_agent(context: ServerContext) -> None:
    """Raise at start-up if the agent's tools, checks or targets would fail pre-flight for every request."""
    goal = replace(context.agent, text="Whatever a request asks for.")
    if goal.checks or goal.targets or goal.tools != ("fs",):  # the defaults are valid; avoid writing a plan
        workspace_context = context.load_workspace()
        prepare_plan(workspace_context, build_goal_request(workspace_context, goal, context.run_request))


def create_listener(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        bound = socket.create_server(address[:2], family=family)
    except (OSError, UnicodeError) as error:
        cause = f"Cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}."
        raise CrewError(cause, "Specify another --host or --port.") from None
    # asyncio sets TCP_NODELAY only if the socket's protocol is set; without it a token may wait 40 ms.
    return socket.socket(family, kind, protocol, bound.detach())


def get_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def create_server(context: ServerContext, token: str, hosts: Iterable[str]) -> uvicorn.Server:
    config = uvicorn.Config(
        AccessMiddleware(build_app(context), token, hosts),
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than clients' idle timeouts, so that the client closes first
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    logging.getLogger("uvicorn.error").addFilter(_should_log)
    return uvicorn.Server(config)


def _should_log(record: logging.LogRecord) -> bool:
    """Filter out log records about streams aborted on purpose: at Ctrl-C, or after an upstream failure."""
    if record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError):
        return False
    return not str(record.msg).startswith(("Cancel %s running", "ASGI callable returned without completing"))
