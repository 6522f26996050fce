"""Validates the options of `crew worker` and `crew dashboard`, and executes their modules."""

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from crew.engines.selection import validate_engine_names
from crew.errors import CrewError, ExitCode
from crew.home import ensure_home_directory
from crew.processes import build_module_command
from crew.settings.schema import Settings
from crew.settings.values import URL_VARIABLE
from crew.workflow.queues import WEB_QUEUE, get_gpu_queue, get_node_name, list_workspace_services

PASSWORD_VARIABLE = "CREW_DASHBOARD_PASSWORD"


def resolve_service_names(
    settings: Settings, engines: Sequence[str], *, workspace: bool, web: bool
) -> list[str]:
    if not settings.redis.url:
        cause = "redis.url is not set, so Redis and the workers are embedded and start by themselves."
        remediation = f"For workers on many machines, give each the same Redis in {URL_VARIABLE}."
        raise CrewError(cause, remediation, ExitCode.MISCONFIGURED)
    validate_engine_names(settings.fleet, engines)
    services = [get_gpu_queue(settings.fleet[name]) for name in engines]
    if workspace:
        services += list_workspace_services(get_node_name(settings))
    if web:
        services.append(WEB_QUEUE)
    return list(dict.fromkeys(services))  # engines on one server share its worker


def list_missing_keys(settings: Settings, engines: Sequence[str]) -> list[str]:
    """Return the `api_key_env` variables of `engines` that are not set."""
    variables = {settings.fleet[name].api_key_env for name in engines}
    return sorted(name for name in variables if name and not os.environ.get(name))


def exec_module(settings: Settings, module: str, *args: str) -> NoReturn:
    """Replace this process with `module`, so that the module receives the command's signals."""
    home = ensure_home_directory()
    env = os.environ | {URL_VARIABLE: settings.redis.url, "CREW_HOME": str(home)}
    os.chdir(home)  # Celery imports from the current directory
    sys.stdout.flush()
    os.execve(sys.executable, build_module_command(module, *args), env)
