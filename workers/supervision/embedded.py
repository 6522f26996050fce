"""`python -m workers.supervision.embedded QUEUE...`: runs the embedded Redis and workers until they are idle.

It finds its processes by their pid files, so a new supervisor adopts those of one that was killed.
"""

import os
import sys
import threading
import time
from contextlib import suppress

import psutil

from crew import processes
from crew.cluster.embedded import OLLAMA, REDIS, SUPERVISOR, build_supervisor_identity, lock_stack
from crew.home import get_crew_home
from crew.state.address import get_embedded_url
from crew.state.connection import RedisError, get_connection
from crew.state.fleet_store import FleetStore
from crew.state.run_store import RunStore, get_live_runs
from crew.workflow.outcome import ResultKind, RunResult
from crew.workflow.queues import EMBEDDED_NODE, get_reconciler_name, get_workspace_queue
from workers.scheduler.cleanup import clean_up_execution
from workers.supervision import redis_server
from workers.supervision.restart_loop import Supervisor
from workers.supervision.services import SUPERVISOR_ID_VARIABLE, build_service_command

IDLE_TIMEOUT_SECONDS = 30 * 60
WORKSPACE, RECONCILER = get_workspace_queue(EMBEDDED_NODE), get_reconciler_name(EMBEDDED_NODE)
INTERRUPTED = RunResult(
    ResultKind.CANCELLED, "The workers were stopped during the run.", "Continue with: crew run --resume"
)


class EmbeddedSupervisor(Supervisor):
    def __init__(self, queues: list[str]) -> None:
        super().__init__()
        self._connection = get_connection(get_embedded_url())
        self._fleet = FleetStore(self._connection)
        self._queues = queues

    def run(self) -> None:
        is_cold_start = not (processes.find_process(REDIS) or processes.find_process(RECONCILER))
        self.start_missing(REDIS, WORKSPACE, OLLAMA, *self._queues)
        redis_server.wait_until_ready(self._connection)
        if is_cold_start:  # after a reboot, a run continues only when the user resumes it
            for run_id in get_live_runs(self._connection, EMBEDDED_NODE).values():
                clean_up_execution(RunStore(self._connection, run_id), INTERRUPTED)
        self._publish_identity()
        threading.Thread(target=redis_server.run_fsync_loop, daemon=True).start()
        self.run_restart_loop(interval_seconds=0.25)

    def poll_services(self) -> list[str]:
        if (recorded := processes.find_process(SUPERVISOR)) is None or recorded.pid != os.getpid():
            processes.terminate_trees(psutil.Process().children())  # CREW_HOME was removed
            return []
        with suppress(RedisError):
            if self._stop_if_idle():
                return []
        return [REDIS, OLLAMA, WORKSPACE, RECONCILER, *self._queues]

    def is_running(self, service_name: str) -> bool:
        return bool(processes.find_process(service_name))

    def start_service(self, service_name: str) -> None:
        if service_name == REDIS:
            redis_server.start()
        elif service_name != OLLAMA:
            env = os.environ | {SUPERVISOR_ID_VARIABLE: EMBEDDED_NODE}
            processes.start_process(service_name, build_service_command(service_name), env=env)
        elif (get_crew_home() / "ollama").exists():
            from workers.ollama.server import start_if_configured

            start_if_configured()

    def _publish_identity(self) -> None:
        self._fleet.request_workers([WORKSPACE, *self._queues])
        self._fleet.set_supervisor_identity(build_supervisor_identity(os.getpid()))

    def _stop_if_idle(self) -> bool:
        if not self._fleet.get_supervisor_identity():  # Redis restarted without its data
            self._publish_identity()
        if self._refresh_queues():
            return False
        with lock_stack():  # no command may connect between the second test and the shutdown
            if self._refresh_queues():
                return False
            processes.stop_processes(*processes.list_process_names())
            return True

    def _refresh_queues(self) -> list[str]:
        """Update and return the queues that were requested within `IDLE_TIMEOUT_SECONDS`."""
        if get_live_runs(self._connection, EMBEDDED_NODE):
            self._fleet.request_workers([WORKSPACE, *self._queues])
        self._queues = self._fleet.list_requested_queues(time.time() - IDLE_TIMEOUT_SECONDS)
        return self._queues


if __name__ == "__main__":
    EmbeddedSupervisor(sys.argv[1:]).run()
