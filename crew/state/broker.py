"""The Celery app and its Redis broker. Celery's redelivery is off, since leases recover a stage sooner."""

from functools import cache
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from celery import Celery, Signature
from kombu.exceptions import OperationalError
from redis import ConnectionError as RedisConnectionError

# A worker consumes every message at once and waits for the slot in a thread, created on demand.
# A released slot therefore never waits for the broker.
MAX_THREADS = 1024


def _build_celery_settings(url: str) -> dict[str, Any]:
    parts = urlsplit(url)
    # By default kombu does not verify the certificate. It reads these from the URL, Flower from the setting.
    tls = dict(parse_qsl(parts.query)) | {"ssl_cert_reqs": "required", "ssl_check_hostname": True}
    tls_url = parts._replace(query=urlencode(tls)).geturl()
    brokers = {"unix": f"redis+socket://{parts.path}", "rediss": tls_url}
    return {
        "broker_url": brokers.get(parts.scheme, url),
        "broker_use_ssl": tls if parts.scheme == "rediss" else None,
        "broker_transport_options": {
            "ack_emulation": False,
            "priority_steps": [0],
            "socket_timeout": 5,
            "socket_connect_timeout": 2,
            "health_check_interval": 5,  # drops half-open connections
            "max_connections": MAX_THREADS,
            "max_retries": 0,  # or a publisher blocks for as long as Redis is down
        },
        "broker_connection_max_retries": None,
        "broker_connection_retry_on_startup": True,
        "broker_pool_limit": 16,
        "accept_content": ["json"],
        "task_acks_late": True,
        "task_ignore_result": True,
        "worker_pool": "threads",
        "worker_concurrency": MAX_THREADS,
        "worker_prefetch_multiplier": 1,
        "worker_enable_prefetch_count_reduction": False,
        "worker_cancel_long_running_tasks_on_connection_loss": False,
        "worker_disable_rate_limits": True,
    }


class CrewApp(Celery):  # type: ignore[misc]
    """Ignores the CELERY_* environment variables, which may belong to one of the user's projects."""

    backend_cls = "disabled"
    consumer: Any = None  # set once a worker is ready

    def __init__(self, url: str) -> None:
        settings = _build_celery_settings(url)
        self._broker_url = settings["broker_url"]
        super().__init__("localcrew", loader="app", fixups=(), set_as_current=False, config_source=settings)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(self._broker_url, **options)

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(self._broker_url, **options)

    def is_monitored(self) -> bool:
        """Return whether this worker sends task events, which it does while a dashboard is open."""
        return bool(self.consumer and "task" in getattr(self.consumer.event_dispatcher, "groups", ()))


@cache
def get_celery_app(url: str) -> CrewApp:
    return CrewApp(url)


def publish_signature(signature: Signature) -> None:
    """Publish a task or a chain. Raise RedisError if the broker is unavailable."""
    try:
        signature.apply_async()
    except OperationalError as error:
        raise RedisConnectionError(str(error)) from error
