"""State that all processes share: worker registrations, and the health and circuits of engines."""

import hashlib
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from crew.build import get_build_id
from crew.engines.call import Health
from crew.engines.circuit import Circuit
from crew.settings.schema import Engine
from crew.state.connection import LEASE_SECONDS, Connection
from crew.workflow.codec import decode_json, encode_json

HEALTH_TTL_SECONDS = 30
CIRCUIT_TTL_SECONDS = 3600
DASHBOARD_TTL_SECONDS = 10


@dataclass(frozen=True, slots=True)
class WorkerRegistration:
    """The heartbeat record of a service's only active worker. Another version's record may lack fields."""

    supervisor_id: str = ""  # constant across restarts by one supervisor
    instance_id: str = ""  # new at each process start
    machine: str = ""
    build: str = ""
    slots: int = 0
    busy: int = 0

    @property
    def is_same_build(self) -> bool:
        return self.build == get_build_id()

    def describe_version_mismatch(self, name: str) -> str:
        return f"The worker of {name} on {self.machine} is version {self.build}, not {get_build_id()}."


Workers = dict[str, WorkerRegistration]  # by service name


def compute_engine_id(engine: Engine) -> str:
    """Hash the settings that determine the engine's health, so that runs can share it."""
    fields = (engine.endpoint, engine.model, engine.api_key_env, engine.num_ctx, engine.claims)
    return hashlib.sha256(repr(fields).encode()).hexdigest()[:16]


class FleetStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._redis = connection.redis

    def register_worker(
        self, service_name: str, worker: WorkerRegistration, *, is_renewal: bool = False
    ) -> bool:
        """Acquire or renew the registration for `service_name`. Return False if another worker has it."""
        args = (encode_json(worker), int(is_renewal), LEASE_SECONDS)
        return bool(self._connection.run_script("register_worker", f"crew:worker:{service_name}", *args))

    def unregister_worker(self, service_name: str, supervisor_id: str) -> None:
        self._connection.run_script("unregister_worker", f"crew:worker:{service_name}", supervisor_id)

    def get_workers(self, queues: Iterable[str]) -> Workers:
        queues = list(queues)
        values = self._redis.mget([f"crew:worker:{queue}" for queue in queues])
        records = zip(queues, values, strict=True)
        return {queue: decode_json(WorkerRegistration, text) for queue, text in records if text}

    def request_workers(self, queues: Iterable[str]) -> None:
        """Ask the embedded supervisor for workers on `queues`. This also resets its idle timeout."""
        self._redis.zadd("crew:wanted", dict.fromkeys(queues, time.time()))

    def list_requested_queues(self, since: float) -> list[str]:
        self._redis.zremrangebyscore("crew:wanted", "-inf", since)
        return [queue.decode() for queue in self._redis.zrange("crew:wanted", 0, -1)]

    def mark_dashboard_open(self) -> None:
        """Record that a dashboard is open, for workers that start within `DASHBOARD_TTL_SECONDS`."""
        self._redis.set("crew:watched", "", ex=DASHBOARD_TTL_SECONDS)

    def mark_dashboard_closed(self) -> None:
        self._redis.delete("crew:watched")

    def is_dashboard_open(self) -> bool:
        return bool(self._redis.exists("crew:watched"))

    def set_supervisor_identity(self, identity: str) -> None:
        self._redis.set("crew:supervisor", identity)

    def get_supervisor_identity(self) -> str:
        return str((self._redis.get("crew:supervisor") or b"").decode())

    def set_health(self, engine: Engine, health: Health) -> None:
        key = f"crew:health:{compute_engine_id(engine)}"
        self._redis.set(key, encode_json(health), ex=HEALTH_TTL_SECONDS)

    def delete_health(self, engine: Engine) -> None:
        self._redis.delete(f"crew:health:{compute_engine_id(engine)}")

    def set_circuit(self, engine: Engine, circuit: Circuit) -> None:
        key = f"crew:circuit:{compute_engine_id(engine)}"
        self._redis.set(key, encode_json(circuit), ex=CIRCUIT_TTL_SECONDS)

    def get_engine_states(self, engines: Mapping[str, Engine]) -> dict[str, tuple[Health | None, Circuit]]:
        """Return each engine's health, or None if it has expired, and its circuit."""
        ids = [compute_engine_id(engine) for engine in engines.values()]
        values = self._redis.mget([f"crew:{kind}:{id_}" for id_ in ids for kind in ("health", "circuit")])
        return {
            name: (
                decode_json(Health, health) if health else None,
                decode_json(Circuit, circuit) if circuit else Circuit(),
            )
            for name, health, circuit in zip(engines, values[::2], values[1::2], strict=True)
        }
