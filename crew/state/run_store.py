"""A run in Redis: its spec, its plan, its events and its result."""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from crew.build import get_build_id
from crew.plan.items import Item
from crew.state.connection import Connection
from crew.workflow.codec import decode_json, encode_json
from crew.workflow.events import Event, RunStarted, parse_event
from crew.workflow.outcome import RunResult
from crew.workflow.spec import RunSpec

SUSPENDED_JOB_TTL_SECONDS = 14 * 24 * 3600
RESULT_TTL_SECONDS = 600

# A queue has one worker, so these locks need not be in Redis, where they would outlive a killed holder.
_cache_locks: "WeakValueDictionary[tuple[str, str], threading.Lock]" = WeakValueDictionary()
_cache_locks_guard = threading.Lock()


@dataclass(frozen=True, slots=True)
class StoredPlan:
    text: str
    items: dict[int, list[Item]]


def generate_run_id() -> str:
    """Return a unique ID that sorts by time."""
    seconds, fraction = divmod(time.time(), 1)
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(seconds))
    return f"{stamp}-{int(fraction * 1000):03}{secrets.token_hex(2)}"


def get_live_runs(connection: Connection, node: str) -> dict[Path, str]:
    """Return the run ID of each busy workspace."""
    reply = connection.redis.hgetall(f"crew:live:{node}")
    return {Path(workspace.decode()): run_id.decode() for workspace, run_id in reply.items()}


def wait_for_new_run(connection: Connection, node: str, timeout_seconds: float) -> None:
    connection.redis.blpop([f"crew:wake:{node}"], timeout_seconds)


class RunStore:
    """A run has one execution for its start, and one for each resume or retry."""

    def __init__(self, connection: Connection, run_id: str) -> None:
        self.connection = connection
        self.id = run_id
        self.key = f"crew:run:{run_id}"
        self._redis = connection.redis
        self._stream = f"{self.key}:events"

    def open_execution(self, spec: RunSpec, plan: StoredPlan, started: RunStarted) -> bool:
        """Start an execution. Return False if the workspace already has a live run."""
        spec_json = spec.model_dump_json(exclude={"settings": {"redis"}})  # the URL may hold a password
        execution_id = secrets.token_hex(4)
        fields = (self.id, spec.node, str(spec.workspace), get_build_id(), execution_id)
        documents = (spec_json, encode_json(plan), started.model_dump_json())
        return bool(self.connection.run_script("open_execution", self.key, *fields, *documents))

    def load_spec(self) -> RunSpec | None:
        """Return None once the run has ended."""
        text = self._redis.hget(self.key, "spec")
        return RunSpec.model_validate_json(text) if text else None

    def get_build_id(self) -> str:
        return str((self._redis.hget(self.key, "build") or b"").decode())

    def load_plan(self) -> StoredPlan:
        return decode_json(StoredPlan, self._redis.hget(self.key, "plan"))

    def read_events(self, after: str, timeout_seconds: float = 0) -> tuple[list[Event], str]:
        """Return the events after the stream ID `after`, and the last ID read."""
        reply = self._redis.xread({self._stream: after or "0"}, block=int(timeout_seconds * 1000) or None)
        events = []
        for seq, fields in reply[0][1] if reply else ():
            after = seq.decode()
            if fields[b"event"]:
                events.append(event := parse_event(fields[b"event"]))
                event.seq = after
        return events, after

    def trim_events(self, before: str) -> None:
        self._redis.xtrim(self._stream, minid=before, approximate=False)

    def request_stop(self, ending: RunResult) -> bool:
        """Ask the run to stop. Return False if it is not live."""
        return bool(self.connection.run_script("request_stop", self.key, encode_json(ending)))

    def close_execution(self, ending: RunResult) -> None:
        ttls = (SUSPENDED_JOB_TTL_SECONDS, RESULT_TTL_SECONDS)
        self.connection.run_script("close_execution", self.key, encode_json(ending), *ttls)

    def is_cancelled_while_stopping(self) -> bool:
        return bool(self._redis.hexists(self.key, "cancelled_while_stopping"))

    def has_closed(self) -> bool:
        return self._redis.hget(self.key, "phase") in (b"ended", None)

    def get_result(self) -> RunResult | None:
        text = self._redis.hget(self.key, "ending")
        return decode_json(RunResult, text) if text else None

    def delete_suspended_jobs(self) -> None:
        """Delete the suspended jobs of a run that can no longer be resumed."""
        steps = self._redis.smembers(f"{self.key}:jobs")
        self._redis.delete(f"{self.key}:jobs", *(f"{self.key}:job:{step.decode()}" for step in steps))

    def compute_once(self, key: str, compute: Callable[[], str]) -> str:
        """Return the value of `key`, calling `compute` once per execution even for concurrent callers."""
        cache_key = f"{self.key}:cache"
        with _cache_locks_guard:
            lock = _cache_locks.setdefault((self.id, key), threading.Lock())
        with lock:
            if (cached := self._redis.hget(cache_key, key)) is not None:
                return str(cached.decode())
            value = compute()
            self._redis.hset(cache_key, key, value)
            self._redis.expire(cache_key, SUSPENDED_JOB_TTL_SECONDS)
            return value
