"""Registers a worker process, then renews its registration and its stage leases every second."""

import logging
import os
import socket
import threading
import time
from dataclasses import replace
from functools import partial

from crew.build import get_build_id
from crew.engines.slots import SlotLimiter
from crew.polling import wait_until
from crew.state.connection import RedisError, connect_from_environment, retry_on_transient_error
from crew.state.fleet_store import FleetStore, WorkerRegistration
from crew.state.ids import INSTANCE_ID
from tasks.lease_renewal import renew_leases
from workers.supervision.services import PARENT_PIPE_VARIABLE, SUPERVISOR_ID_VARIABLE

logger = logging.getLogger(__name__)
HEARTBEAT_SECONDS = 1


def register_worker(name: str, limiter: SlotLimiter | None = None) -> None:
    """Block until this process holds the exclusive lease on the service `name`, then start the heartbeat."""
    logging.basicConfig(level=logging.WARNING, format=f"%(asctime)s {name} %(levelname)s %(message)s")
    if os.environ.get(PARENT_PIPE_VARIABLE):
        threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()
    supervisor_id = os.environ.get(SUPERVISOR_ID_VARIABLE, INSTANCE_ID)
    worker = WorkerRegistration(supervisor_id, INSTANCE_ID, socket.gethostname(), get_build_id())
    fleet = FleetStore(connect_from_environment())
    register = partial(fleet.register_worker, name, worker)
    if not retry_on_transient_error(register, interval_seconds=0.01):
        for holder in retry_on_transient_error(lambda: fleet.get_workers([name])).values():
            reason = f"A worker on {holder.machine} already serves {name}."
            reason = reason if holder.is_same_build else holder.describe_version_mismatch(name)
            logger.warning("%s This one stands by.", reason)
        wait_until(lambda: retry_on_transient_error(register), interval_seconds=HEARTBEAT_SECONDS / 2)
        logger.warning("The other worker has stopped, and this one takes over.")
    threading.Thread(target=_send_heartbeats, args=(fleet, name, worker, limiter), daemon=True).start()


def _exit_when_stdin_closes() -> None:
    while os.read(0, 1):
        pass
    os._exit(1)


def _send_heartbeats(
    fleet: FleetStore, name: str, worker: WorkerRegistration, limiter: SlotLimiter | None
) -> None:
    is_disconnected = False
    while True:
        time.sleep(HEARTBEAT_SECONDS)
        if limiter:
            worker = replace(worker, slots=limiter.limit, busy=limiter.busy)
        try:
            if not fleet.register_worker(name, worker, is_renewal=True):
                logger.warning("Another worker has taken over %s.", name)
                os._exit(1)  # two workers would exceed the host's slots; the supervisor restarts this one
            renew_leases()
        except RedisError as error:
            if not is_disconnected:
                logger.warning("Redis does not answer, and this worker waits for it: %s", error)
            is_disconnected = True
        else:
            if is_disconnected:
                logger.warning("Redis answers again.")
            is_disconnected = False
