"""The connection to Redis, and the Lua scripts that make each transition atomic."""

import os
import time
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any, TypeVar

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from crew.settings.values import URL_VARIABLE
from crew.state.address import get_embedded_url

T = TypeVar("T")
RedisError = redis.RedisError
LEASE_SECONDS = 5


class Connection:
    def __init__(self, url: str) -> None:
        self.url = url
        # redis-py types each reply as sync or async, which no caller could use without a cast.
        self.redis: Any = redis.Redis.from_url(
            url,
            socket_timeout=LEASE_SECONDS,
            socket_connect_timeout=2,
            max_connections=4096,
            # One immediate retry: a pooled connection is stale after Redis restarts.
            retry=Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,)),
        )
        self._get_script = cache(self._register_script)

    def run_script(self, name: str, key: str, *args: str | bytes | float) -> Any:
        """Run scripts/`name`.lua after the prelude, with `key` as KEYS[1]."""
        return self._get_script(name)([key], args)

    def _register_script(self, name: str) -> Any:
        directory = files("crew.state") / "scripts"
        source = b"".join((directory / f"{part}.lua").read_bytes() for part in ("prelude", name))
        return self.redis.register_script(source)

    def get_ping_error(self) -> str:
        """Ping Redis. Return the error message, or "" on success."""
        try:
            self.redis.ping()
        except RedisError as error:
            return str(error)
        return ""


@cache
def get_connection(url: str) -> Connection:
    return Connection(url)


@cache
def connect_from_environment() -> Connection:
    """Return a worker process's connection. Its URL is no argument, since other users can read those."""
    return get_connection(os.environ.get(URL_VARIABLE) or get_embedded_url())


def retry_on_transient_error(operation: Callable[[], T], interval_seconds: float = 0.1) -> T:
    """Retry `operation` for as long as Redis is restarting, full or unreachable."""
    while True:
        try:
            return operation()
        except RedisError as error:
            if not is_transient_error(error):
                raise
            time.sleep(interval_seconds)


def is_transient_error(error: Exception) -> bool:
    """Return False if Redis is healthy and rejected the command itself."""
    if isinstance(error, redis.OutOfMemoryError | redis.ReadOnlyError):
        return True
    return not isinstance(error, redis.ResponseError) or str(error).startswith(("MISCONF", "BUSY"))
