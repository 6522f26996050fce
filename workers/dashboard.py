"""`python -m workers.dashboard HOST PORT`, which `crew dashboard` executes: a read-only Flower.

It is built here and not by `celery flower`, which would run a flowerconfig.py of the current directory
and read the FLOWER_* environment variables.
"""

import logging
import os
import secrets
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from flower.app import Flower
from flower.options import options
from flower.urls import settings
from flower.views.monitor import Metrics
from kombu.exceptions import OperationalError
from tornado.web import RedirectHandler, authenticated

from crew.cluster.launch import PASSWORD_VARIABLE
from crew.errors import ExitCode
from crew.settings.values import URL_VARIABLE
from crew.state.connection import RedisError, connect_from_environment
from crew.state.fleet_store import FleetStore
from crew.workflow.queues import EMBEDDED_NODE, get_workspace_queue
from tasks.app import app

USER = "crew"
ENABLE_EVENTS_INTERVAL_SECONDS = 2
_CONNECTION_ERRORS = (RedisError, OperationalError)


class _AuthenticatedMetrics(Metrics):  # type: ignore[misc]
    """Flower's own /metrics handler requires no authentication."""

    get = authenticated(Metrics.get)


def _format_task(task: Any) -> Any:
    """Move a failure's reason to the Result column, since Flower does not escape its Exception column."""
    task.result, task.exception, task.traceback = task.exception or "", None, None
    return task


def _build_flower(host: str, port: int, password: str) -> Flower:
    overrides = {
        "address": host,
        "port": port,
        "basic_auth": [f"{USER}:{password}"],
        "read_only": True,
        "enable_events": False,  # _enable_task_events does that sooner
        "format_task": _format_task,
        "tasks_columns": "args,name,state,result,received,runtime,worker",
    }
    for name, value in overrides.items():
        setattr(options, name, value)
    flower = Flower(capp=app, options=options, **settings)
    redirect = ("/", RedirectHandler, {"url": "/tasks", "permanent": False})
    flower.add_handlers(".*", [("/metrics", _AuthenticatedMetrics), redirect])
    return flower


def _enable_task_events() -> None:
    """Task events cost time, so workers send them only while a dashboard is open."""
    fleet = FleetStore(connect_from_environment())
    with suppress(*_CONNECTION_ERRORS):
        fleet.mark_dashboard_open()
        if not os.environ.get(URL_VARIABLE):
            fleet.request_workers([get_workspace_queue(EMBEDDED_NODE)])  # prevents the idle shutdown
        app.control.enable_events()


def _run_enable_events_loop() -> None:
    while True:
        time.sleep(ENABLE_EVENTS_INTERVAL_SECONDS)
        _enable_task_events()


def main(host: str, port: int) -> ExitCode:
    logging.basicConfig(level=logging.ERROR, format="%(asctime)s %(message)s")
    configured_password = os.environ.get(PASSWORD_VARIABLE)
    password = configured_password or secrets.token_urlsafe(18)
    flower = _build_flower(host, port, password)
    try:
        port = flower.start_http_server()
    except OSError as error:
        print(f"The dashboard cannot listen on {host} port {port}: {error.strerror}.", file=sys.stderr)
        print("Specify another --port or --host; --port 0 selects a free port.", file=sys.stderr)
        return ExitCode.MISCONFIGURED
    flower.io_loop.asyncio_loop.add_signal_handler(signal.SIGTERM, flower.stop)
    _enable_task_events()
    threading.Thread(target=_run_enable_events_loop, daemon=True).start()
    address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    password_text = f"as in {PASSWORD_VARIABLE}" if configured_password else password
    print(f"Flower is at {address} until Ctrl-C.\nUser: {USER}\nPassword: {password_text}", flush=True)
    try:
        flower.start()
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    finally:
        with suppress(*_CONNECTION_ERRORS):
            FleetStore(connect_from_environment()).mark_dashboard_closed()
            app.control.disable_events()  # another dashboard turns them on again
    return ExitCode.DONE


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2])))
