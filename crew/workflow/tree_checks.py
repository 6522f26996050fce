"""Decides when checks run on the workspace itself, with no attempt."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from crew.plan.step import Check, Step
from crew.step_key import StepKey
from crew.workflow.outcome import Outcome, Status

BASELINE_ITEM_COUNT = 3


class CheckPurpose(StrEnum):
    """The prefix of a tree check's key, which therefore never equals a step's key."""

    SHARED = "shared"  # attempts that passed separately can fail together
    FINAL = "final"
    BASELINE = "before"  # checks that pass without the attempt prove nothing

    def matches_key(self, key: str) -> bool:
        return StepKey(key).step_id == self


@dataclass(frozen=True, slots=True)
class TreeCheck:
    purpose: CheckPurpose
    name: str  # the check's text, or for a baseline the step's key
    checks: tuple[Check, ...]

    @property
    def key(self) -> str:
        return f"{self.purpose}:{self.name}"


def find_failed_tree_checks(results: Mapping[str, Outcome]) -> dict[str, Outcome]:
    failed = {key: outcome for key, outcome in results.items() if outcome.status.has_failed}
    return {key: outcome for key, outcome in failed.items() if not CheckPurpose.BASELINE.matches_key(key)}


def find_passing_baselines(results: Mapping[str, Outcome], steps: Mapping[str, Outcome]) -> list[str]:
    """Return the keys of the DONE steps whose baseline passed, and ended before the step was applied."""
    return [
        StepKey(key).item
        for key, baseline in results.items()
        if CheckPurpose.BASELINE.matches_key(key) and (step := steps.get(StepKey(key).item))
        if step.status is baseline.status is Status.DONE and baseline.ended < step.ended
    ]


class TreeCheckPlanner:
    """Returns each tree check once. `outcomes` (of steps) and `results` (of tree checks) are live views."""

    def __init__(
        self,
        steps: Sequence[Step],
        final_checks: Sequence[Check],
        outcomes: Mapping[str, Outcome],
        results: Mapping[str, Outcome],
    ) -> None:
        self._outcomes, self._results = outcomes, results
        self._final = [
            TreeCheck(CheckPurpose.FINAL, check.text, (check,)) for check in dict.fromkeys(final_checks)
        ]
        step_keys: dict[Check, set[str]] = defaultdict(set)
        for step in steps:
            for check in step.checks:
                step_keys[check].add(step.key)
        self._shared = {check: keys for check, keys in step_keys.items() if len(keys) > 1}
        self._unfinished = {
            check: {key for key in keys if not outcomes[key].status.is_done_or_skipped}
            for check, keys in self._shared.items()
        }
        self._baseline_counts: Counter[int] = Counter()

    def take_baseline(self, step: Step) -> TreeCheck | None:
        self._baseline_counts[step.id] += 1
        is_due = step.checks and self._baseline_counts[step.id] <= BASELINE_ITEM_COUNT
        return TreeCheck(CheckPurpose.BASELINE, step.key, step.checks) if is_due else None

    def take_shared_checks(self, step: Step) -> list[TreeCheck]:
        """Return the shared checks of which `step` was the last to pass."""
        due = []
        for check in step.checks:
            if check in self._shared:
                self._unfinished[check].discard(step.key)
                if not self._unfinished[check]:
                    due += self._take_if_due(check)
        return due

    def take_active_checks(self, active_keys: Collection[str]) -> dict[str, list[TreeCheck]]:
        """Return the shared checks that a previous scheduler started, by the step that passed last."""
        active: dict[str, list[TreeCheck]] = {}
        for check in [check for check in self._shared if not self._unfinished[check]]:
            if (tree_check := TreeCheck(CheckPurpose.SHARED, check.text, (check,))).key in active_keys:
                last_key = max(self._shared.pop(check), key=lambda key: self._outcomes[key].ended)
                active.setdefault(last_key, []).append(tree_check)
        return active

    def take_remaining_checks(self) -> list[TreeCheck]:
        """Return the remaining shared checks, and the final checks if every step is done or skipped."""
        due = [tree_check for check in list(self._shared) for tree_check in self._take_if_due(check)]
        if self._final and all(outcome.status.is_done_or_skipped for outcome in self._outcomes.values()):
            due += self._final
        self._final = []
        return due

    def _take_if_due(self, check: Check) -> list[TreeCheck]:
        tree_check = TreeCheck(CheckPurpose.SHARED, check.text, (check,))
        outcomes = (self._outcomes[key] for key in self._shared.pop(check))
        applied = sorted((step for step in outcomes if step.changed), key=lambda step: step.ended)
        previous = self._results.get(tree_check.key)
        if previous and previous.status is Status.PENDING:  # it failed in an earlier execution
            return [tree_check]
        overlapped = len(applied) > 1 and applied[-2].ended > applied[-1].started
        return [tree_check] if overlapped and not (previous and previous.started >= applied[-1].ended) else []
