"""One module for each Celery task."""

from importlib import import_module

_MODULES_BY_QUEUE_KIND = {
    "workspace": ("gather_context", "web_research", "validate_write", "check", "agent_tool", "settle"),
    "gpu": ("intern_generate", "agent_turn", "audit", "engine_rpc"),
    "web": ("web_research",),
}


def register_tasks(queue_kind: str) -> None:
    """Import only the tasks that a queue of `queue_kind` receives."""
    for name in _MODULES_BY_QUEUE_KIND[queue_kind]:
        import_module(f"{__name__}.{name}")
