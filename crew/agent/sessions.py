"""Keeps a step's browser and MCP servers running in the worker between turns.

Sessions are not stored in the job: after a worker crash, the next turn restarts them.
"""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, TypeVar

from crew.abort import AbortedError
from crew.agent.context import ToolContext
from crew.agent.models import ToolError
from crew.text import to_one_line

IDLE_SECONDS = 900  # longer than a slow turn; reclaims the sessions of steps that never settle
CLOSE_SECONDS = 10

T = TypeVar("T")
ResourceFactory = Callable[[], AbstractAsyncContextManager[Any]]
logger = logging.getLogger(__name__)
_lock = threading.Lock()
_sessions: dict[tuple[str, str], "_Session"] = {}


class _Session:
    """An asyncio task on a dedicated thread, because turns run on different worker threads."""

    def __init__(self, key: tuple[str, str], start: ResourceFactory) -> None:
        self._key = key
        self._loop = asyncio.new_event_loop()
        self._operations: asyncio.Queue[tuple[Callable[[Any], Awaitable[Any]], Future[Any]]] = asyncio.Queue()
        self._latest: Future[Any] = Future()
        self._task = self._loop.create_task(self._serve_requests(start))
        self._thread = threading.Thread(target=self._run_thread, daemon=True)

    def submit_operation(self, operation: Callable[[Any], Awaitable[T]]) -> Future[T]:
        self._latest = Future()
        self._loop.call_soon_threadsafe(self._operations.put_nowait, (operation, self._latest))
        if not self._thread.ident:
            self._thread.start()
        return self._latest

    def stop(self) -> None:
        with _lock:
            if _sessions.get(self._key) is self:
                del _sessions[self._key]
                self._loop.call_soon_threadsafe(self._task.cancel)

    def close(self) -> None:
        self.stop()
        self._thread.join(CLOSE_SECONDS)

    async def _serve_requests(self, start: ResourceFactory) -> None:
        async with start() as resource:
            while True:
                try:
                    operation, future = await asyncio.wait_for(self._operations.get(), IDLE_SECONDS)
                except TimeoutError:
                    return
                try:
                    future.set_result(await operation(resource))
                except ToolError as error:
                    future.set_exception(error)

    def _run_thread(self) -> None:
        final_error: BaseException = ConnectionError("it has stopped")
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner, suppress(asyncio.CancelledError):
                try:
                    runner.get_loop().run_until_complete(self._task)
                finally:
                    self.stop()
        except Exception as error:
            logger.warning("Session %s failed: %r", self._key[1], error)
            final_error = error
        if not self._latest.done():
            self._latest.set_exception(final_error)


def run_in_session(
    context: ToolContext, namespace: str, start: ResourceFactory, operation: Callable[[Any], Awaitable[T]]
) -> T:
    """Run `operation` on the resource that `start` yields. Any exception but ToolError closes the session."""
    key, seconds = (context.session_id, namespace), context.settings.agent.tool_timeout
    with _lock:
        session = _sessions[key] = _sessions.get(key) or _Session(key, start)
        future = session.submit_operation(operation)
    try:
        with context.abort.interrupt_with(session.stop):
            return future.result(seconds)
    except ToolError:
        raise
    except Exception as error:
        session.close()
        if isinstance(error, AbortedError):
            raise
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        reason = f"no answer in {seconds:g} s" if isinstance(cause, TimeoutError) else to_one_line(str(cause))
        raise ToolError(f"{namespace} failed: {reason}") from None


def close_sessions(session_id: str) -> None:
    with _lock:
        sessions = [session for key, session in _sessions.items() if key[0] == session_id]
    for session in sessions:
        session.close()
