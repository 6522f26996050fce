"""The names of nodes and queues."""

import socket

from crew.settings.schema import Engine, Settings

WEB_QUEUE = "web"
EMBEDDED_NODE = "embedded"


def get_node_name(settings: Settings) -> str:
    """Name the machine with the workspace. Embedded runs avoid the host name, which may change."""
    return (settings.redis.node or socket.gethostname()) if settings.redis.url else EMBEDDED_NODE


def get_workspace_queue(node: str) -> str:
    return f"workspace.{node}"


def get_gpu_queue(engine: Engine) -> str:
    return f"gpu.{engine.host}"


def get_reconciler_name(node: str) -> str:
    """The reconciler consumes no queue, but registers a heartbeat as a worker does."""
    return f"reconciler.{node}"


def list_workspace_services(node: str) -> list[str]:
    return [get_workspace_queue(node), get_reconciler_name(node)]
