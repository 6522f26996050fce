"""Polls the workers, health and circuits of a run's engines, and requests health probes."""

import time
from contextlib import suppress

from crew.cluster.embedded import START_TIMEOUT_SECONDS
from crew.cluster.worker_session import find_worker_error
from crew.engines.call import Health
from crew.engines.circuit import Circuit
from crew.engines.selection import is_ready
from crew.engines.slot_count import resolve_slot_count
from crew.settings.schema import Engine, Settings
from crew.state.address import get_redis_url
from crew.state.connection import Connection, RedisError, get_connection
from crew.state.engine_rpc import EngineRequest, EngineRequestStore
from crew.state.fleet_store import FleetStore, Workers
from crew.workflow.queues import WEB_QUEUE, get_gpu_queue, get_workspace_queue
from crew.workflow.spec import RunSpec

WORKER_TIMEOUT_SECONDS = 10  # time for a worker to start, before its engine counts as unavailable
PROBE_SECONDS, UNHEALTHY_PROBE_SECONDS = 10, 2


def read_slot_counts(settings: Settings) -> dict[str, int]:
    """Return the slot count of each host, as its worker last published it. Start no process."""
    fleet = FleetStore(get_connection(get_redis_url(settings)))
    engines, workers, healths = settings.fleet, {}, {}
    with suppress(RedisError):
        workers = fleet.get_workers(map(get_gpu_queue, engines.values()))
        healths = {name: health for name, (health, _) in fleet.get_engine_states(engines).items()}
    return {engine.host: _get_slots(engine, healths.get(name), workers) for name, engine in engines.items()}


def _get_slots(engine: Engine, health: Health | None, workers: Workers) -> int:
    worker = workers.get(get_gpu_queue(engine))
    return resolve_slot_count(engine, health, worker.slots if worker else 0).slots


class FleetMonitor:
    def __init__(self, connection: Connection, spec: RunSpec) -> None:
        self._connection, self._spec, self._fleet = connection, spec, FleetStore(connection)
        self._queues = [*map(get_gpu_queue, spec.pool.values()), get_workspace_queue(spec.node), WEB_QUEUE]
        self._started_at = time.monotonic()
        self._start_timeout = START_TIMEOUT_SECONDS if spec.is_embedded else WORKER_TIMEOUT_SECONDS
        self._last_served_at: dict[str, float] = {}
        self._last_probed_at: dict[str, float] = {}
        self._instance_ids: dict[str, str] = {}  # by engine: the worker process whose probes are current
        self._answered: set[str] = set()
        # Verifying a paid engine's claims costs money, so it waits until that engine is needed.
        self._verifiable = {name for name, engine in spec.pool.items() if engine.tier == "local"}
        self.workers: Workers = {}
        self.engine_states: dict[str, tuple[Health | None, Circuit]] = {}
        self.last_good_health: dict[str, Health] = {}  # each engine's latest health without an error
        self.last_usable_at: dict[str, float] = {}

    def poll_fleet(self) -> None:
        """Read the workers, health and circuits, and send the probes that are due."""
        now, pool = time.monotonic(), self._spec.pool
        self.workers = self._fleet.get_workers(self._queues)
        self._last_served_at |= {queue: now for queue in self.workers if self.is_served(queue)}
        served = {name: engine for name, engine in pool.items() if self.is_served(get_gpu_queue(engine))}
        for name, engine in served.items():
            instance_id = self.workers[get_gpu_queue(engine)].instance_id
            if self._instance_ids.get(name) != instance_id:  # any stored health is stale
                self._instance_ids[name] = instance_id
                self._fleet.delete_health(engine)
                self._last_probed_at.pop(name, None)
        self.engine_states = {
            name: (health if name in served else None, circuit)
            for name, (health, circuit) in self._fleet.get_engine_states(pool).items()
        }
        for name, engine in served.items():
            self._update_engine(name, engine, now)

    def _update_engine(self, name: str, engine: Engine, now: float) -> None:
        health, circuit = self.engine_states[name]
        if health:
            self._answered.add(name)
        if health and not health.fault:
            self.last_good_health[name] = health
        if is_ready(engine, health) and not circuit.is_open:
            self.last_usable_at[name] = now
        interval = PROBE_SECONDS if health and not health.fault else UNHEALTHY_PROBE_SECONDS
        if name not in self._last_probed_at or now >= self._last_probed_at[name] + interval:
            self._last_probed_at[name] = now
            is_first, prove = name not in self._answered, name in self._verifiable
            probe = EngineRequest(engine, self._spec.id, is_first_probe=is_first, prove=prove)
            EngineRequestStore(self._connection).send_request(probe)

    def request_verification(self, name: str) -> None:
        if name not in self._verifiable:
            self._verifiable.add(name)
            self._last_probed_at.pop(name, None)

    def get_slot_count(self, name: str) -> int:
        return _get_slots(self._spec.pool[name], self.last_good_health.get(name), self.workers)

    def is_served(self, queue: str) -> bool:
        return queue in self.workers and self.workers[queue].is_same_build

    def was_served(self, queue: str) -> bool:
        return queue in self._last_served_at

    def get_seconds_unserved(self, queue: str) -> float:
        return time.monotonic() - self._last_served_at.get(queue, self._started_at)

    def may_be_starting(self, queue: str) -> bool:
        """Test whether a worker may still be starting, which is no reason to park or to use a paid engine."""
        return self.get_seconds_unserved(queue) < self._start_timeout

    def explain_missing_worker(self, queue: str) -> str:
        return " ".join(find_worker_error(self._spec, self.workers, queue) or ())
