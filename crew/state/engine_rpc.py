"""RPC to a model worker, outside any step: a health probe, or one call such as the planner's."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass

from crew.engines.call import ErrorKind, Health, Reply, Request
from crew.settings.schema import Engine
from crew.state.connection import LEASE_SECONDS, Connection
from crew.workflow.codec import decode_json, encode_json
from crew.workflow.queues import get_gpu_queue

ENGINE_RPC_TASK = "errand"
MAX_SENDS = 4


@dataclass(frozen=True, slots=True)
class EngineRequest:
    engine: Engine
    environment_id: str  # names the saved environment that has the engine's API key
    model_request: Request | None = None  # None for a probe
    is_first_probe: bool = False  # clears cached errors, which the user may have fixed
    prove: bool = False  # the probe may call the model to verify its claims
    is_private: bool = False  # the probe's result goes only to its sender, not to runs


@dataclass(frozen=True, slots=True)
class EngineResponse:
    reply: Reply | None = None
    fault: ErrorKind | None = None
    message: str = ""
    retry_after: float | None = None
    health: Health | None = None
    had_key: bool = False
    auto_slots: int = 0
    busy: int = 0


class EngineRequestStore:
    """One request's keys. They expire unless the sender keeps waiting, and the worker then aborts."""

    def __init__(self, connection: Connection, request_id: str = "") -> None:
        self._connection = connection
        self._id = request_id or secrets.token_hex(8)
        self._key = f"crew:errand:{self._id}"

    def send_request(self, request: EngineRequest) -> None:
        from crew.state.broker import get_celery_app, publish_signature  # Celery is slow to import

        self._connection.redis.set(self._key, encode_json(request), ex=LEASE_SECONDS)
        label = f"{'call' if request.model_request else 'probe'} {request.engine.model}"
        app, queue = get_celery_app(self._connection.url), get_gpu_queue(request.engine)
        publish_signature(app.signature(ENGINE_RPC_TASK, (self._id,), queue=queue, argsrepr=label))

    def wait_for_response(self) -> EngineResponse | None:
        """Renew the request, and wait up to one second for its response."""
        self._connection.redis.expire(self._key, LEASE_SECONDS)
        popped = self._connection.redis.blpop([f"{self._key}:answer"], 1)
        return decode_json(EngineResponse, popped[1]) if popped else None

    def claim_request(self) -> EngineRequest | None:
        redis = self._connection.redis
        text = redis.get(self._key)
        is_claimed = text and redis.set(f"{self._key}:taken", "", nx=True, ex=LEASE_SECONDS)
        return decode_json(EngineRequest, text) if is_claimed else None

    def is_claimed(self) -> bool:
        return bool(self._connection.redis.exists(f"{self._key}:taken"))

    def renew_claim(self) -> bool:
        """Renew the worker's claim. Return False if the sender has stopped waiting."""
        self._connection.redis.expire(f"{self._key}:taken", LEASE_SECONDS)
        return bool(self._connection.redis.exists(self._key))

    def send_response(self, response: EngineResponse) -> None:
        key = f"{self._key}:answer"
        self._connection.redis.pipeline().rpush(key, encode_json(response)).expire(key, 60).execute()


def request_engine(
    connection: Connection, request: EngineRequest, is_cancelled: Callable[[], bool] = lambda: False
) -> EngineResponse:
    """Send `request` and wait for its response. Resend it if the message or the worker is lost."""
    for _ in range(MAX_SENDS):
        store = EngineRequestStore(connection)
        store.send_request(request)
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline or store.is_claimed():
            if response := store.wait_for_response():
                return response
            if is_cancelled():
                return EngineResponse(fault=ErrorKind.UNREACHABLE, message="the call was cancelled")
    return EngineResponse(fault=ErrorKind.UNREACHABLE, message="its worker did not accept the request")
