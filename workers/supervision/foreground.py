"""`python -m workers.supervision.foreground SERVICE...`: the supervisor that `crew worker` executes."""

import logging
import os
import secrets
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from crew import processes
from crew.errors import ExitCode
from crew.home import get_supervisor_marker
from crew.state.connection import RedisError, connect_from_environment
from crew.state.fleet_store import FleetStore
from workers.supervision.restart_loop import Supervisor
from workers.supervision.services import PARENT_PIPE_VARIABLE, SUPERVISOR_ID_VARIABLE, build_service_command

logger = logging.getLogger(__name__)


class ForegroundSupervisor(Supervisor):
    def __init__(self, service_names: list[str]) -> None:
        super().__init__()
        self._service_names = service_names
        self._id = secrets.token_hex(8)
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._pipe_reader, _ = os.pipe()  # the write end stays open until this process exits
        self._signal_number = 0

    def run(self) -> ExitCode:
        signal.signal(signal.SIGTERM, self._handle_signal)
        signal.signal(signal.SIGINT, self._handle_signal)
        get_supervisor_marker(self._id).touch()
        self.run_restart_loop(interval_seconds=0.1)
        processes.terminate_trees(psutil.Process().children())
        get_supervisor_marker(self._id).unlink(missing_ok=True)
        with suppress(RedisError):  # the registrations then expire
            for name in self._service_names:
                FleetStore(connect_from_environment()).unregister_worker(name, self._id)
        return ExitCode.INTERRUPTED if self._signal_number == signal.SIGINT else ExitCode.DONE

    def _handle_signal(self, signal_number: int, _frame: object) -> None:
        self._signal_number = signal_number

    def poll_services(self) -> list[str]:
        return [] if self._signal_number else self._service_names

    def is_running(self, service_name: str) -> bool:
        if (child := self._children.get(service_name)) and (status := child.poll()) is not None:
            reason = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            logger.warning("%s %s, and is restarted.", service_name, reason)
            del self._children[service_name]
        return service_name in self._children

    def start_service(self, service_name: str) -> None:
        self._children[service_name] = subprocess.Popen(
            build_service_command(service_name),
            env=os.environ | {SUPERVISOR_ID_VARIABLE: self._id, PARENT_PIPE_VARIABLE: "1"},
            stdin=self._pipe_reader,
            start_new_session=True,  # only the supervisor receives Ctrl-C
        )


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    sys.exit(ForegroundSupervisor(sys.argv[1:]).run())
