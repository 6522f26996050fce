"""Lets a command use the workers outside a run, and waits for workers to register."""

from collections.abc import Iterator
from contextlib import contextmanager

from crew.cluster import embedded
from crew.context import WorkspaceContext
from crew.environment import capture_environment, delete_environment, share_environment
from crew.errors import CrewError, ExitCode
from crew.polling import wait_until
from crew.state.connection import Connection
from crew.state.fleet_store import FleetStore, Workers
from crew.state.run_store import generate_run_id
from crew.workflow.queues import WEB_QUEUE, get_gpu_queue, get_node_name, list_workspace_services
from crew.workflow.spec import RunOptions, RunSpec

EXTERNAL_WORKER_TIMEOUT_SECONDS = 4


def build_session_spec(workspace_context: WorkspaceContext, engines: tuple[str, ...] = ()) -> RunSpec:
    workspace, settings = workspace_context.workspace, workspace_context.settings
    node, options = get_node_name(settings), RunOptions(engines=engines)
    return RunSpec(id=generate_run_id(), workspace=workspace, node=node, settings=settings, options=options)


@contextmanager
def open_worker_session(spec: RunSpec) -> Iterator[Connection]:
    """Connect to Redis, and share this process's API keys with the local workers inside the block."""
    connection = embedded.connect_or_start(spec.settings, map(get_gpu_queue, spec.pool.values()))
    try:
        with share_environment(spec.id, capture_environment(spec.settings)):
            yield connection
    finally:
        delete_environment(spec.id)


def wait_for_workers(connection: Connection, spec: RunSpec, names: list[str]) -> Workers:
    """Wait for a usable worker for each service in `names`. Return the workers that have registered."""
    fleet = FleetStore(connection)
    timeout = embedded.START_TIMEOUT_SECONDS if spec.is_embedded else EXTERNAL_WORKER_TIMEOUT_SECONDS
    wait_until(lambda: not find_worker_error(spec, fleet.get_workers(names), *names), timeout, 0.05)
    return fleet.get_workers(names)


def require_workspace_worker(connection: Connection, spec: RunSpec) -> None:
    if not spec.is_embedded:
        names = list_workspace_services(spec.node)
        if error := find_worker_error(spec, wait_for_workers(connection, spec, names), *names):
            raise CrewError(*error, ExitCode.MISCONFIGURED)


def find_worker_error(spec: RunSpec, workers: Workers, *names: str) -> tuple[str, str] | None:
    """Return the cause and remediation for the first service in `names` with no worker of this build."""
    queue = next((name for name in names if not (name in workers and workers[name].is_same_build)), None)
    if queue is None:
        return None
    if worker := workers.get(queue):
        return worker.describe_version_mismatch(queue), "Install one version everywhere, and restart it."
    if spec.is_embedded:
        return f"The worker of {queue} has not started.", "Its log is in CREW_HOME/logs."
    cause = f"No worker serves {queue}."
    if name := next((name for name, engine in spec.pool.items() if get_gpu_queue(engine) == queue), None):
        return cause, f"Start one with: crew worker --engine {name}"
    if queue == WEB_QUEUE:
        return cause, "Start one with: crew worker --web"
    return cause, "Start one on the machine that holds the files: crew worker --workspace"
