"""Sends the stages that no worker sends: first, delayed, held, unrouted and lost ones."""

import time
from dataclasses import replace

from crew.cluster.engine_router import EngineRouter
from crew.plan.step import Step
from crew.state.job_store import JobStore, PendingStage
from crew.state.run_store import RunStore
from crew.step.models import StepError
from crew.step.reduce import Fold
from crew.workflow.job import AnyJob, Job, Route
from crew.workflow.outcome import RunResult
from crew.workflow.queues import get_gpu_queue
from crew.workflow.spec import RunSpec
from crew.workflow.stage_outcomes import HoldReleased, RoutingFailed, RoutingStarted, Started
from crew.workflow.transitions import Transition, compute_transition
from tasks.chain import send_chain
from tasks.routes import find_direct_route, get_non_model_queue
from workers.scheduler.job_factory import JobFactory
from workers.scheduler.ready_queue import ReadyQueue
from workers.scheduler.reduce_scheduler import ReduceScheduler

# After Redis restarts or the machine wakes, every lease looks expired until its holder has renewed it.
RECLAIM_GRACE_SECONDS = 2.5
FLEET_POLL_SECONDS = 0.5


class StageDispatcher:
    def __init__(
        self, run: RunStore, spec: RunSpec, router: EngineRouter, factory: JobFactory, queue: ReadyQueue
    ) -> None:
        self._run, self._spec, self._jobs = run, spec, JobStore(run)
        self._router, self._factory, self._queue = router, factory, queue
        self._reducer = ReduceScheduler(spec.workspace, self._jobs)
        self._suspended_keys = self._jobs.get_stored_keys() - self._jobs.get_active_keys()
        self._unrouted: dict[str, PendingStage] = {}
        # By step ID, since all items of a plan step wait for the same earlier steps.
        self._held: dict[int, dict[str, tuple[Step, PendingStage]]] = {}
        self._collected_at = self._last_pending_at = self._grace_ends_at = self._polled_at = 0.0

    @property
    def is_idle(self) -> bool:
        return not self._unrouted and time.time() - self._last_pending_at > FLEET_POLL_SECONDS

    def list_held_steps(self) -> list[Step]:
        return [step for items in self._held.values() for step, _ in items.values()]

    def start_job(self, job: AnyJob) -> None:
        """Store `job`, or resume the suspended job with its key, and send its first stage."""
        suspended = self._jobs.load_suspended_job(job.key) if job.key in self._suspended_keys else None
        self._suspended_keys.discard(job.key)
        transition = compute_transition(job, None, Started(suspended), self._spec)
        assert transition.stage
        route = None if transition.stage.calls_model else find_direct_route(transition, self._spec)
        if self._jobs.admit_job(transition, route) and route:
            send_chain(self._run, transition.job, transition.stage, route.queue)

    def start_folds(self, max_active_folds: int) -> None:
        for pending in self._reducer.start_folds(max_active_folds, self._start_fold):
            self._send_stage(self._release_hold(pending, 0))

    def dispatch_pending(self) -> RunResult | None:
        """Send every pending stage that has a route. Return the run's result if it was asked to stop."""
        now = time.time()
        if now - self._collected_at > RECLAIM_GRACE_SECONDS:
            self._grace_ends_at = now + RECLAIM_GRACE_SECONDS
        collected = self._jobs.collect_pending(
            include_collected=not self._collected_at, reclaim=now > self._grace_ends_at
        )
        self._collected_at = now
        if isinstance(collected, RunResult):
            return collected
        for pending in collected:
            job, self._last_pending_at = pending.job, now
            if not (pending.is_held and isinstance(job, Job)):
                self._unrouted[job.key] = pending
            elif job.progress.folds:
                self._reducer.add_round(job, pending)
            else:
                self._held.setdefault(job.step.id, {})[job.key] = job.step, pending
        for step_id in list(self._held):
            if (changed_at := self._queue.get_last_change_before(step_id)) is not None:
                for _, pending in self._held.pop(step_id).values():
                    self._release_hold(pending, changed_at)
        if self._unrouted or now - self._polled_at > FLEET_POLL_SECONDS:
            self._polled_at = now
            self._router.poll_fleet()
            self._router.load = self._jobs.count_stages_by_queue()
        for pending in sorted(self._unrouted.values(), key=_has_begun, reverse=True):
            self._send_stage(pending)
        return None

    def _start_fold(self, step: Step, fold: Fold) -> bool:
        if job := self._factory.build_fold_job(step, fold):
            self.start_job(job)
        return job is not None

    def _release_hold(self, pending: PendingStage, last_change_at: float) -> PendingStage:
        transition = compute_transition(pending.job, pending.stage, HoldReleased(last_change_at), self._spec)
        assert transition.stage
        released = self._unrouted[pending.job.key] = replace(pending, stage=transition.stage)
        return released

    def _send_stage(self, pending: PendingStage) -> None:
        """Send `pending` if it has a route now. Otherwise it stays in `_unrouted`."""
        job = self._factory.add_served_models(pending.job) if isinstance(pending.job, Job) else pending.job
        transition = compute_transition(job, pending.stage, RoutingStarted(), self._spec)
        try:
            route = self._select_route(transition)
        except StepError as error:
            transition = compute_transition(job, transition.stage, RoutingFailed(error.failure), self._spec)
            route = self._select_route(transition)
        if route and transition.stage:
            del self._unrouted[job.key]
            if self._jobs.assign_route(pending, transition, route):
                self._router.load[route.queue] += 1
                send_chain(self._run, transition.job, transition.stage, route.queue)

    def _select_route(self, transition: Transition) -> Route | None:
        job, stage = transition.job, transition.stage
        if stage and stage.calls_model and isinstance(job, Job):
            engine_name = self._router.choose_engine(self._factory.build_routing_request(stage, job))
            return Route(get_gpu_queue(self._spec.pool[engine_name]), engine_name) if engine_name else None
        queue = get_non_model_queue(stage, job, self._spec)
        return Route(queue) if self._router.has_worker(queue) else None


def _has_begun(pending: PendingStage) -> bool:
    return isinstance(pending.job, Job) and bool(pending.job.progress.author_engine)
