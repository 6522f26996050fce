"""A run's jobs in Redis, and the leases under which their stages commit."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_type_hints

from crew.build import get_build_id
from crew.state.connection import retry_on_transient_error
from crew.state.ids import generate_id
from crew.state.job_migration import migrate_job_fields
from crew.state.run_store import RunStore
from crew.step.models import Attempt
from crew.workflow.codec import decode_json, encode_json
from crew.workflow.events import Event, StepStarted
from crew.workflow.job import AnyJob, FoldJob, Job, Route, Stage, TreeCheckJob
from crew.workflow.outcome import LOST, RunResult
from crew.workflow.stage_outcomes import SuspendedJob
from crew.workflow.transitions import Transition

# Each attribute of a job is a field of its Redis hash, so that a stage writes only what it changed.
_FIELD_TYPES = {job_type: get_type_hints(job_type) for job_type in (Job, FoldJob, TreeCheckJob)}
_ROUTING_FIELDS = ("step", "progress", "engine_errors", "fold", "tree_check")


@dataclass(frozen=True, slots=True)
class PendingStage:
    """A stage that awaits dispatch. Its `job` has only the routing fields."""

    job: AnyJob
    stage: Stage
    revision: int
    is_held: bool


@dataclass(frozen=True, slots=True)
class Lease:
    """The exclusive right to run one stage. Its methods return False, and change nothing, once it is lost."""

    run: RunStore
    job: AnyJob
    token: str
    execution_id: str
    engine: str
    lost_lease_count: int  # earlier leases on this stage that ended without a commit

    def renew(self) -> bool:
        """Extend the lease. Also return False when the run is stopping."""
        return self._run_script("renew_lease")

    def save_samples(self, samples: Sequence[Attempt], events: Sequence[Event]) -> bool:
        encoded = encode_json(tuple(samples), tuple[Attempt, ...])
        return self._run_script("save_samples", encoded, *(event.model_dump_json() for event in events))

    def commit(self, transition: Transition, route: Route | None, events: Sequence[Event]) -> bool:
        """Store `transition` and publish `events`. With no `route`, the dispatcher sends the next stage."""
        fields = _encode_fields(transition.job, self.job) if transition.stage else []
        encoded = [event.model_dump_json() for event in events]
        args = (*_encode_stage(transition, route), len(events), *encoded, *fields)
        return self._run_script("commit_stage", *args)

    def _run_script(self, name: str, *args: str | bytes | float) -> bool:
        return bool(self.run.connection.run_script(name, self.run.key, self.job.key, self.token, *args))


class JobStore:
    def __init__(self, run: RunStore) -> None:
        self._run, self._redis = run, run.connection.redis

    def admit_job(self, transition: Transition, route: Route | None) -> bool:
        """Store and activate the job of `transition`. Return False if it is active or the run is stopping."""
        job = transition.job
        event = StepStarted(step=job.key, title=job.title).model_dump_json() if isinstance(job, Job) else ""
        args = (job.key, *_encode_stage(transition, route), event, *_encode_fields(job))
        return bool(self._run_script("admit_job", *args))

    def claim_lease(self, key: str, stage: Stage, queue: str) -> Lease | None:
        token = generate_id()
        args = (key, stage.value, queue, token, get_build_id())
        reply = retry_on_transient_error(lambda: self._run_script("claim_lease", *args))
        if not reply:
            return None
        fields = {name.decode(): value for name, value in zip(reply[::2], reply[1::2], strict=True)}
        execution_id, engine = fields["execution_id"].decode(), fields["engine"].decode()
        lost_lease_count = int(fields.get("lost_lease_count", 0))
        return Lease(self._run, _decode_job(fields), token, execution_id, engine, lost_lease_count)

    def collect_pending(self, *, include_collected: bool, reclaim: bool) -> RunResult | list[PendingStage]:
        """Return the stages to dispatch, or the result of a stopping run. `reclaim` ends expired leases."""
        args = (int(include_collected), int(reclaim), generate_id(), *_ROUTING_FIELDS)
        reply = self._run_script("collect_pending", *args)
        if not reply or reply[0]:
            return decode_json(RunResult, reply[0]) if reply else LOST
        pending = []
        for stage, revision, held, *values in reply[1]:
            job = _decode_job(dict(zip(_ROUTING_FIELDS, values, strict=True)))
            pending.append(PendingStage(job, Stage(stage.decode()), int(revision), held == b"1"))
        return pending

    def assign_route(self, pending: PendingStage, transition: Transition, route: Route) -> bool:
        """Store `transition` and `route`. Return False if the job has changed since `pending` was read."""
        job = transition.job
        fields = ("progress", encode_json(job.progress)) if isinstance(job, Job) else ()
        args = (job.key, pending.revision, *_encode_stage(transition, route))
        return bool(self._run_script("assign_route", *args, *fields))

    def get_active_keys(self) -> set[str]:
        return {key.decode() for key in self._redis.zrange(f"{self._run.key}:active", 0, -1)}

    def get_stored_keys(self) -> set[str]:
        """Return the keys of the active and the suspended jobs."""
        return {key.decode() for key in self._redis.smembers(f"{self._run.key}:jobs")}

    def load_suspended_job(self, key: str) -> SuspendedJob | None:
        stored = self._redis.hgetall(f"{self._run.key}:job:{key}")
        fields = {name.decode(): value for name, value in stored.items()}
        if "step" not in fields:  # expired, or a tree check
            return None
        job = _decode_job(migrate_job_fields(fields))
        assert isinstance(job, Job)
        return SuspendedJob(job, Stage(fields["stage"].decode()), fields.get("held") == b"1")

    def is_leased(self, key: str) -> bool:
        return bool(self._redis.hget(f"{self._run.key}:job:{key}", "token"))

    def count_stages_by_queue(self) -> Counter[str]:
        return Counter(queue.decode() for queue in self._redis.hvals(f"{self._run.key}:queues"))

    def _run_script(self, name: str, *args: str | bytes | float) -> Any:
        return self._run.connection.run_script(name, self._run.key, *args)


def _decode_job(fields: Mapping[str, bytes | None]) -> AnyJob:
    job_type = TreeCheckJob if fields.get("tree_check") else FoldJob if fields.get("fold") else Job
    types = _FIELD_TYPES[job_type]
    return job_type(**{name: decode_json(types[name], text) for name in types if (text := fields.get(name))})


def _encode_fields(job: AnyJob, stored: AnyJob | None = None) -> list[str | bytes]:
    """Return the names and values that differ from `stored`, whose `pending_samples` may be outdated."""
    fields: list[str | bytes] = []
    for name, field_type in _FIELD_TYPES[type(job)].items():
        value = getattr(job, name)
        if not stored or value is not getattr(stored, name) or name == "pending_samples":
            fields += [name, encode_json(value, field_type)]
    return fields


def _encode_stage(transition: Transition, route: Route | None) -> tuple[str, str, str, float, int]:
    """Return the arguments of `set_stage` in prelude.lua."""
    stage, route = transition.stage.value if transition.stage else "", route or Route("")
    return stage, route.queue, route.engine, transition.delay_seconds, int(transition.is_held)
