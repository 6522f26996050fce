"""Starts the folds that `reduce` steps are held for, a limited number at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from crew.plan.step import Step
from crew.state.job_store import JobStore, PendingStage
from crew.step.reduce import Fold, find_fold_failure
from crew.workflow.job import Job


@dataclass(slots=True)
class _Round:
    step: Step
    held_stage: PendingStage
    unstarted: list[Fold]
    active: set[Fold] = field(default_factory=set)


class ReduceScheduler:
    def __init__(self, workspace: Path, jobs: JobStore) -> None:
        self._workspace, self._jobs = workspace, jobs
        self._rounds: dict[str, _Round] = {}

    def add_round(self, job: Job, held_stage: PendingStage) -> None:
        self._rounds[job.key] = _Round(job.step, held_stage, list(reversed(job.progress.folds)))

    def start_folds(self, max_active: int, start_fold: Callable[[Step, Fold], bool]) -> list[PendingStage]:
        """Start folds up to `max_active`. Return the held stages whose folds have all ended."""
        if not self._rounds:
            return []
        active_keys, capacity = self._jobs.get_active_keys(), max_active
        for round_ in self._rounds.values():
            ended = {fold for fold in round_.active if fold.key not in active_keys}
            round_.active -= ended
            if find_fold_failure(ended, self._workspace):
                round_.unstarted.clear()
            capacity -= len(round_.active)
        for round_ in self._rounds.values():
            while round_.unstarted and capacity > 0:
                if not (fold := round_.unstarted[-1]).has_ended(self._workspace):
                    if not start_fold(round_.step, fold):
                        break
                    round_.active.add(fold)
                    capacity -= 1
                round_.unstarted.pop()
        finished = [key for key, round_ in self._rounds.items() if not (round_.unstarted or round_.active)]
        return [self._rounds.pop(key).held_stage for key in finished]
