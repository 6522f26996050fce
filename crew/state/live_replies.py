"""Publishes streaming replies to a console. Nothing is sent or stored until a console requests it."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache

from crew.engines.call import Message, StreamCallback
from crew.state.connection import Connection, RedisError
from crew.workflow.codec import decode_json, encode_json

ANY_STEP = ""
_REQUEST_CHANNEL = "crew:drafts"
RESUBSCRIBE_SECONDS = 600  # in case the connection was dropped without notice


@dataclass(frozen=True, slots=True)
class PartialReply:
    role: str
    engine: str
    messages: tuple[Message, ...]
    pieces: list[str]
    step: str = ""  # set when it is published


def _get_channel_name(run_id: str, step: str) -> str:
    return f"{_REQUEST_CHANNEL}:{run_id}:{step}"


class LiveReplyPublisher:
    """Runs in a model worker. One thread waits for the channel names that consoles publish."""

    def __init__(self, connection: Connection) -> None:
        self._redis = connection.redis
        self._replies: dict[tuple[str, str], PartialReply] = {}
        threading.Thread(target=self._serve_requests, daemon=True).start()

    @contextmanager
    def track_reply(
        self, run_id: str, step: str, reply: PartialReply, watch: StreamCallback | None
    ) -> Iterator[StreamCallback]:
        """Yield a callback that appends each streamed piece to `reply` and then calls `watch`."""

        def record_piece(chunk: str) -> bool:
            reply.pieces.append(chunk)
            return bool(watch and watch(chunk))

        self._replies[run_id, step] = reply
        try:
            yield record_piece
        finally:
            self._replies.pop((run_id, step), None)

    def _serve_requests(self) -> None:
        while True:
            with suppress(RedisError), closing(self._redis.pubsub()) as pubsub:
                pubsub.subscribe(_REQUEST_CHANNEL)
                while message := pubsub.get_message(timeout=RESUBSCRIBE_SECONDS):
                    if message["type"] == "message":
                        self._publish_reply(message["data"].decode(errors="replace"))
            time.sleep(0.5)

    def _publish_reply(self, channel: str) -> None:
        for (run_id, step), reply in self._replies.copy().items():
            if channel in (_get_channel_name(run_id, step), _get_channel_name(run_id, ANY_STEP)):
                partial = replace(reply, pieces=["".join(reply.pieces)], step=step)
                with suppress(ValueError):  # a lone surrogate, which JSON cannot carry
                    self._redis.publish(channel, encode_json(partial))
                return


get_reply_publisher = cache(LiveReplyPublisher)  # one publisher, and one thread, for each connection


def fetch_partial_reply(
    connection: Connection, run_id: str, step: str, timeout_seconds: float
) -> PartialReply | None:
    """Return the step's partial reply, or None if no worker sends one within `timeout_seconds`."""
    channel = _get_channel_name(run_id, step)
    with closing(connection.redis.pubsub()) as pubsub:
        pubsub.subscribe(channel)
        while message := pubsub.get_message(timeout=timeout_seconds):
            if message["type"] == "message":
                return decode_json(PartialReply, message["data"])
            connection.redis.publish(_REQUEST_CHANNEL, channel)  # only after the subscription is confirmed
    return None
