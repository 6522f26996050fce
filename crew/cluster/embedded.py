"""Connects to the configured Redis, or starts and stops the embedded stack."""

import os
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from crew import processes, programs
from crew.atomic import lock_directory
from crew.build import get_build_id
from crew.context import WorkspaceContext
from crew.environment import remove_stale_environments
from crew.errors import CrewError, ExitCode
from crew.home import ensure_home_directory, get_supervisor_marker
from crew.polling import wait_until
from crew.settings.schema import Settings
from crew.state.address import get_embedded_url, get_redis_url
from crew.state.connection import Connection, RedisError, get_connection
from crew.state.fleet_store import FleetStore
from crew.state.run_store import RunStore, get_live_runs
from crew.workflow.outcome import CANCELLED
from crew.workflow.queues import EMBEDDED_NODE, get_node_name, get_reconciler_name, get_workspace_queue

SUPERVISOR, REDIS, OLLAMA = "supervisor", "redis", "ollama"  # process names, as in their pid files
START_TIMEOUT_SECONDS = 60
CANCEL_TIMEOUT_SECONDS = 8


def connect_or_start(settings: Settings, queues: Iterable[str] = ()) -> Connection:
    """Connect to Redis. With no `redis.url`, start the embedded stack and request workers for `queues`."""
    connection = get_connection(get_redis_url(settings))
    if not settings.redis.url:
        _ensure_stack_running(connection, list(queues))
    elif error := connection.get_ping_error():
        remediation = "Check redis.url, its password and certificate, and that the server runs."
        raise CrewError(f"Redis does not answer: {error}", remediation, ExitCode.MISCONFIGURED)
    return connection


def has_same_home(connection: Connection, node: str) -> bool:
    """Test whether the reconciler of `node` uses this CREW_HOME, and so cleans up a run's files in it."""
    if node == EMBEDDED_NODE:
        return True
    reconcilers = FleetStore(connection).get_workers([get_reconciler_name(node)]).values()
    return any(get_supervisor_marker(reconciler.supervisor_id).exists() for reconciler in reconcilers)


def find_live_run(settings: Settings, workspace: Path) -> RunStore | None:
    """Return the live run of `workspace`, or None if it has none or Redis is down. Start no process."""
    connection = get_connection(get_redis_url(settings))
    try:
        if run_id := get_live_runs(connection, get_node_name(settings)).get(workspace):
            return RunStore(connection, run_id)
    except RedisError:
        _remove_keys_if_stopped()
    return None


def _remove_keys_if_stopped() -> None:
    """Delete saved API keys. A cold start continues no run, and a resume saves its own keys."""
    if not any(map(processes.find_process, (SUPERVISOR, REDIS, get_reconciler_name(EMBEDDED_NODE)))):
        remove_stale_environments(EMBEDDED_NODE)


def cancel_runs(*runs: RunStore) -> bool:
    """Cancel `runs`. Return whether they all ended and wrote their reports before the timeout."""

    def request_stop() -> bool:
        with suppress(RedisError):  # Redis may be restarting
            for run in runs:
                run.request_stop(CANCELLED)
            return all(run.has_closed() for run in runs)
        return False

    return wait_until(request_stop, CANCEL_TIMEOUT_SECONDS)


def cancel_live_run(workspace_context: WorkspaceContext) -> str:
    """Cancel the workspace's live run, and return its id."""
    settings, workspace = workspace_context.settings, workspace_context.workspace
    if not (run := find_live_run(settings, workspace)):
        raise CrewError(f"No run is under way in {workspace}.", "`crew status` shows the latest one.")
    run.request_stop(CANCELLED)
    connect_or_start(settings)  # the reconciler must run to write the report
    if not cancel_runs(run):
        raise CrewError(f"The workers have not confirmed that run {run.id} stopped.", "See `crew doctor`.")
    return run.id


def set_up_model(name: str) -> int:
    """Run the model set-up, which prints its own progress and errors. Return its exit code."""
    return subprocess.run(build_model_command(name), stdin=subprocess.DEVNULL).returncode


def start_private_ollama() -> int:
    """Start the Ollama of an earlier `set_up_model` if the config still uses it. Return the exit code."""
    return subprocess.run([*build_model_command(""), "--start-only"], stdin=subprocess.DEVNULL).returncode


def build_model_command(name: str, *, download_only: bool = False) -> list[str]:
    return processes.build_module_command("workers.ollama", name, *["--download-only"] * download_only)


def stop_stack() -> list[str]:
    """Cancel the live runs and stop the embedded processes. Return the processes' names."""
    connection = get_connection(get_embedded_url())
    with suppress(RedisError):
        run_ids = get_live_runs(connection, EMBEDDED_NODE).values()
        cancel_runs(*(RunStore(connection, run_id) for run_id in run_ids))
    names = processes.list_process_names()
    processes.stop_processes(SUPERVISOR)
    processes.stop_processes(*processes.list_process_names())
    _remove_keys_if_stopped()
    return names


def build_supervisor_identity(pid: int) -> str:
    return f"{pid} {get_build_id()} {sys.prefix}"


def lock_stack() -> AbstractContextManager[None]:
    """Exclude other processes from starting the embedded stack or stopping it when idle."""
    return lock_directory(ensure_home_directory("run"))


def _ensure_stack_running(connection: Connection, queues: list[str]) -> None:
    with lock_stack():
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        for _ in range(3):
            running = processes.find_process(SUPERVISOR)
            pid = running.pid if running else _start_supervisor(queues)
            identity = _wait_for_identity(connection, pid, deadline)
            is_same_install = identity == build_supervisor_identity(pid)
            if identity and (is_same_install or not _stop_other_install(connection, identity)):
                FleetStore(connection).request_workers([get_workspace_queue(EMBEDDED_NODE), *queues])
                return
    remediation = f"Look at {processes.get_log_path(SUPERVISOR)}, then `crew down` and try again."
    raise CrewError("The embedded Redis and workers do not start.", remediation, ExitCode.MISCONFIGURED)


def _start_supervisor(queues: list[str]) -> int:
    programs.require_program("redis-server")
    env = {name: value for name, value in os.environ.items() if name != "CREW_REDIS_URL"}
    env["CREW_HOME"] = str(ensure_home_directory())  # it may have been relative
    command = processes.build_module_command("workers.supervision.embedded", *queues)
    return processes.start_process(SUPERVISOR, command, env=env).pid


def _wait_for_identity(connection: Connection, pid: int, deadline: float) -> str:
    """Return the identity that the supervisor `pid` publishes once ready, or "" if it exits or times out."""
    while processes.find_process(SUPERVISOR) and time.monotonic() < deadline:
        with suppress(RedisError):
            if (identity := FleetStore(connection).get_supervisor_identity()).startswith(f"{pid} "):
                return identity
        time.sleep(0.01)
    return ""


def _stop_other_install(connection: Connection, identity: str) -> bool:
    """Stop the stack of another install unless it has a live run. Return whether it was stopped."""
    if not get_live_runs(connection, EMBEDDED_NODE):
        processes.stop_processes(SUPERVISOR)
        processes.stop_processes(*(name for name in processes.list_process_names() if name != OLLAMA))
        return True
    if (build := identity.split()[1]) != (own_build := get_build_id()):
        remediation = "Wait for that run, or end it with `crew down`; `crew run --resume` then continues it."
        raise CrewError(f"Workers of version {build} are busy with a run; this is {own_build}.", remediation)
    return False
