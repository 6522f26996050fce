"""`python -m workers.worker QUEUE`: the Celery worker of one queue."""

import gc
import logging
import os
import signal
import socket
import sys
import warnings
import zlib
from contextlib import suppress
from importlib import import_module
from typing import Any

from celery.exceptions import CPendingDeprecationWarning, SecurityWarning
from celery.signals import setup_logging, worker_ready
from celery.worker.consumer import Consumer
from celery.worker.consumer.consumer import CONNECTION_ERROR, CONNECTION_RETRY
from kombu.transport.redis import Channel

from crew import cpu_affinity
from crew.state.connection import RedisError, connect_from_environment, retry_on_transient_error
from crew.state.fleet_store import FleetStore
from tasks.app import app
from tasks.stages import register_tasks
from workers.heartbeat import register_worker


class FastReconnectConsumer(Consumer):  # type: ignore[misc]
    """Reconnects as soon as Redis responds. Celery's own retry delay grows from 2 s to 30 s."""

    def connect(self) -> object:
        retry_on_transient_error(connect_from_environment().redis.ping)
        return super().connect()


def main(queue: str) -> None:
    kind = queue.partition(".")[0]
    # httpx would import its CLI module, and with it Rich and Pygments, whenever they are installed.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    register_tasks(kind)
    # The workspace's worker is the busiest, so the others avoid its core.
    seed = os.getppid() + zlib.crc32(socket.gethostname().encode())
    cpu_affinity.pin_to_core(seed, other=None if kind == "workspace" else zlib.crc32(queue.encode()))
    register_worker(queue, import_module("crew.cluster.model_host").host.limiter if kind == "gpu" else None)
    Channel.do_restore = False  # or kombu dumps its messages to a temporary file whenever Redis dies
    _silence_celery_warnings()
    worker_ready.connect(_handle_worker_ready)
    app.Worker(
        hostname=f"{queue}@{socket.gethostname()}",
        queues=[queue],
        pool_cls="threads",
        consumer_cls=FastReconnectConsumer,
        without_mingle=True,
        without_gossip=True,
        quiet=True,
        loglevel="WARNING",
    ).start()


def _handle_worker_ready(sender: Any, **_: object) -> None:
    app.consumer = sender
    gc.freeze()  # imported objects are never garbage
    # Celery would wait for the calls in flight. Their leases expire, and they are dispatched again.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    warnings.simplefilter("ignore", CPendingDeprecationWarning)  # emitted at each lost connection
    # The dashboard enables task events only periodically, and would miss this worker's first tasks.
    with suppress(RedisError):
        if FleetStore(connect_from_environment()).is_dashboard_open():
            sender.event_dispatcher.groups.add("task")


def _silence_celery_warnings() -> None:
    """The heartbeat configures logging, and reports a lost connection once instead of at each retry."""
    setup_logging.connect(lambda **_: None, weak=False)
    logging.getLogger("celery.worker.consumer.consumer").addFilter(
        lambda record: record.msg != CONNECTION_ERROR and not record.getMessage().startswith(CONNECTION_RETRY)
    )
    warnings.simplefilter("ignore", SecurityWarning)  # it recommends --uid, which crew does not have


if __name__ == "__main__":
    main(sys.argv[1])
