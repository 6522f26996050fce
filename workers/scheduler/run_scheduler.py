"""The loop of one run: record events, dispatch pending stages, admit ready steps, and detect the end.

All its state can be rebuilt from Redis and the state file, so it may be killed at any point.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from enum import Enum

from crew.cluster.engine_router import EngineRouter
from crew.plan.expand import build_final_checks, expand_plan
from crew.plan.graph import build_graph
from crew.plan.load import parse_plan
from crew.plan.step import Step
from crew.state.job_store import JobStore
from crew.state.run_store import RunStore
from crew.step.receipts.matcher import ReceiptMatcher
from crew.step.reduce import delete_notes
from crew.workflow.events import Event, StepsEnded, TreeChecked
from crew.workflow.job import TreeCheckJob
from crew.workflow.outcome import Outcome, Review, RunResult, Status
from crew.workflow.spec import RunSpec
from crew.workflow.tree_checks import TreeCheck, TreeCheckPlanner
from workers.scheduler.event_recorder import EventRecorder
from workers.scheduler.finalizer import compute_run_result
from workers.scheduler.job_factory import JobFactory
from workers.scheduler.ready_queue import ReadyQueue
from workers.scheduler.stage_dispatcher import StageDispatcher

STEPS_PER_SLOT = 2
MAX_RECEIPTS_PER_ITERATION = 2000
EVENT_BATCH_SECONDS = 0.08


class AdmissionStatus(Enum):
    """Each value is the timeout in seconds of the next wait for events."""

    IDLE = 0.2  # no step can be admitted until an event arrives
    AWAITING_ENGINE = 0.005
    MORE_RECEIPTS = 0.0


class RunScheduler:
    def __init__(self, run: RunStore, spec: RunSpec, recorder: EventRecorder, router: EngineRouter) -> None:
        self._spec, self._recorder, self._router = spec, recorder, router
        self._snapshot = snapshot = recorder.snapshot
        self._factory = JobFactory(spec, router, lambda: snapshot.count_tokens(paid=True))
        stored = run.load_plan()
        plan = parse_plan(stored.text, snapshot.plan_file)
        steps = expand_plan(plan, stored.items)
        self._steps = {step.key: step for step in steps}
        item_sizes = {item.path: item.size for items in stored.items.values() for item in items}
        sizes = [item_sizes[step.item] if step.item else self._estimate_size(step) for step in steps]

        active_keys = JobStore(run).get_active_keys()
        recorder.read_events()  # after `active_keys`, so that no step ends unnoticed between the two
        final_checks = build_final_checks(plan)
        self._tree_checks = TreeCheckPlanner(steps, final_checks, snapshot.steps, snapshot.tree_checks)
        self._inherited_checks = self._tree_checks.take_active_checks(active_keys)
        self._awaited_checks: dict[str, str] = {}  # tree check key -> the step whose dependents wait for it
        graph, unreleased = build_graph(steps), self._inherited_checks
        self._queue = ReadyQueue(steps, graph, sizes, snapshot.steps, spec.options, active_keys, unreleased)
        self._queue.replay_outcomes(snapshot.resumed_at)
        only_run = run.id if snapshot.fresh else None
        self._receipts = ReceiptMatcher(spec.workspace, steps, spec.skills, only_run)
        skipped = (step for step in steps if snapshot.steps[step.key].status is Status.SKIPPED)
        snapshot.orphans = self._receipts.list_orphans() + self._receipts.list_outdated_targets(skipped)
        self._dispatcher = StageDispatcher(run, spec, router, self._factory, self._queue)
        self._poll_seconds = 0.0

    def run_to_end(self) -> RunResult:
        self._router.poll_fleet()
        for step_key, checks in self._inherited_checks.items():
            self._start_tree_checks(checks, step_key)  # a no-op unless one has just ended
        while not (result := self.run_iteration()):
            pass
        return result

    def run_iteration(self) -> RunResult | None:
        """Wait for events until the poll timeout, and act on them. Return the result if the run has ended."""
        for event in self._recorder.read_events(self._poll_seconds):
            self._handle_event(event)
        if result := self._dispatcher.dispatch_pending():
            return result
        status = self._admit_steps()
        self._poll_seconds = status.value
        has_backlog = len(self._queue.active_keys) > self._router.count_total_slots()
        if status is AdmissionStatus.IDLE and has_backlog and self._dispatcher.is_idle:
            time.sleep(EVENT_BATCH_SECONDS)  # no slot can go idle, so handle more events per iteration
        if blocked := self._queue.take_blocked_keys():
            outcomes = {key: replace(self._snapshot.steps[key], status=Status.BLOCKED) for key in blocked}
            self._recorder.record_events(StepsEnded(outcomes=outcomes))
        if not (self._queue.active_keys or self._awaited_checks or self._queue.peek_step()):
            self._start_tree_checks(self._tree_checks.take_remaining_checks())
            if not self._awaited_checks:
                return compute_run_result(self._snapshot, self._spec.options.only, self._queue.common_cause)
        return None

    def _admit_steps(self) -> AdmissionStatus:
        """Start ready steps up to `max_active_steps`. A step with a valid receipt is DONE without a job."""
        held_steps = self._dispatcher.list_held_steps()
        self._queue.limit_to_predecessors(held_steps)
        held_keys, check_slots = {step.key for step in held_steps}, self._spec.settings.checks.parallel
        max_active_steps = STEPS_PER_SLOT * self._router.count_total_slots() + check_slots + len(held_keys)
        self._dispatcher.start_folds(max_active_steps)
        reused: dict[str, Outcome] = {}
        try:
            while len(self._queue.active_keys) < max_active_steps and (step := self._queue.peek_step()):
                running_steps = (self._steps[key] for key in self._queue.active_keys if key not in held_keys)
                if outcome := self._find_reusable_outcome(step):
                    reused[step.key] = self._snapshot.steps[step.key] = outcome
                    self._queue.start_step()
                    self._end_step(step.key, outcome)
                    if len(reused) == MAX_RECEIPTS_PER_ITERATION:
                        return AdmissionStatus.MORE_RECEIPTS
                elif not self._factory.has_capacity_for(step, running_steps):
                    break
                elif not self._start_step(step):
                    self._router.poll_fleet()
                    return AdmissionStatus.AWAITING_ENGINE
            return AdmissionStatus.IDLE
        finally:
            if reused:
                self._recorder.record_events(StepsEnded(outcomes=reused))

    def _handle_event(self, event: Event) -> None:
        if isinstance(event, StepsEnded):
            for key, outcome in event.outcomes.items():
                self._end_step(key, outcome)
        elif isinstance(event, TreeChecked):
            key = self._awaited_checks.pop(event.key, "")
            if key and key not in self._awaited_checks.values():
                self._queue.release_dependents(key)

    def _end_step(self, key: str, outcome: Outcome) -> None:
        if self._queue.end_step(key, outcome) and outcome.status is Status.DONE:
            # A shared check runs before any dependent step can change what it reads.
            if shared_checks := self._tree_checks.take_shared_checks(self._steps[key]):
                self._start_tree_checks(shared_checks, key)
            else:
                self._queue.release_dependents(key)

    def _find_reusable_outcome(self, step: Step) -> Outcome | None:
        if step.key in self._spec.options.redo:
            return None
        if not (receipt_match := self._receipts.find_match(step, self._snapshot.orphans)):
            return None
        review = Review(receipt_match.review)
        return Outcome(Status.DONE, title=step.title, review=review, reused=True, edited=receipt_match.edited)

    def _start_step(self, step: Step) -> bool:
        """Return False while an engine that `step` needs is not available."""
        if not (job := self._factory.build_step_job(step, tuple(self._snapshot.orphans))):
            return False
        self._queue.start_step()
        if step.reduce and self._snapshot.fresh and not self._snapshot.is_continued:
            delete_notes(step, self._spec.workspace)
        self._dispatcher.start_job(job)
        is_edit = job.has_executor and all((self._spec.workspace / path).exists() for path in step.targets)
        if is_edit and (baseline := self._tree_checks.take_baseline(step)):
            self._dispatcher.start_job(TreeCheckJob(baseline))
        return True

    def _start_tree_checks(self, checks: Iterable[TreeCheck], blocked_step_key: str = "") -> None:
        for check in checks:
            self._awaited_checks[check.key] = blocked_step_key
            self._dispatcher.start_job(TreeCheckJob(check))

    def _estimate_size(self, step: Step) -> int:
        size = len(step.instructions)
        for path in (*step.context_files, *step.targets):
            with suppress(OSError):
                size += (self._spec.workspace / path).stat().st_size
        return size
