"""The restart loop that both supervisors share."""

import logging
import time
from abc import ABC, abstractmethod

from crew.errors import CrewError

logger = logging.getLogger(__name__)
MIN_RESTART_INTERVAL_SECONDS = 1


class Supervisor(ABC):
    def __init__(self) -> None:
        self._next_start_times: dict[str, float] = {}

    @abstractmethod
    def poll_services(self) -> list[str]:
        """Return the services that should be running. An empty list ends the loop."""

    @abstractmethod
    def is_running(self, service_name: str) -> bool: ...

    @abstractmethod
    def start_service(self, service_name: str) -> None: ...

    def run_restart_loop(self, interval_seconds: float) -> None:
        while service_names := self.poll_services():
            self.start_missing(*service_names)
            time.sleep(interval_seconds)

    def start_missing(self, *service_names: str) -> None:
        for name in service_names:
            if not self.is_running(name) and time.monotonic() >= self._next_start_times.get(name, 0):
                self._next_start_times[name] = time.monotonic() + MIN_RESTART_INTERVAL_SECONDS
                try:
                    self.start_service(name)
                except (CrewError, OSError) as error:  # such as a full disk; a later iteration retries
                    logger.warning("%s cannot be started: %s", name, error)
