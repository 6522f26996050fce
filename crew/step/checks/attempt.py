"""The check stage: runs a step's checks on an attempt, and compares their test results with the baseline."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from crew.evidence.comparison import Regression, find_regressions
from crew.evidence.results import TestReport
from crew.plan.step import Check, Step
from crew.step.changes import build_changes
from crew.step.checks.command import CheckContext, CheckRun
from crew.step.checks.formatting import adopt_modified_targets, read_targets, stage_targets
from crew.step.checks.mutation import run_mutation_check
from crew.step.checks.regressions import TextChange, describe_regressions, is_intended
from crew.step.gather import MAX_TARGET_BYTES
from crew.step.models import Attempt, Failure, Gate, Inputs, StepError
from crew.workspace.files import FileError, decode_text_file, read_bytes
from crew.workspace.models import Change
from crew.workspace.secrets.discovery import get_masker

EXTRA_ROUNDS = 2  # beyond one for each check, as every check may be a formatter


@dataclass(frozen=True, slots=True)
class _Round:
    changes: list[Change]
    started_ns: int
    runs: list[CheckRun]  # up to the first that failed or modified a target
    modified: dict[str, bytes | None]  # by the last of `runs`; None if it deleted the target


def check_attempt(context: CheckContext, step: Step, inputs: Inputs, attempt: Attempt) -> Attempt:
    """Return `attempt` with its check results, its failure, and any bytes that a check wrote to a target."""
    for _ in range(len(step.checks) + EXTRA_ROUNDS):
        last_round = _run_round(context, step, inputs, attempt)
        attempt = replace(attempt, checks=tuple(run.result for run in last_round.runs))
        if not last_round.modified:
            break
        try:
            check, masker = last_round.runs[-1].check, get_masker(context.workspace)
            attempt = adopt_modified_targets(step, attempt, check, last_round.modified, masker)
        except StepError as error:
            return replace(attempt, failure=error.failure)
    else:
        command = last_round.runs[-1].check.text
        cause = f"`{command}` modifies {min(last_round.modified)} on every run"
        detail = "A check may reformat a target, but the target must then stay unchanged."
        return replace(attempt, failure=Failure(Gate.CHECK, cause, detail, command))
    if failure := last_round.runs[-1].failure:
        return replace(attempt, failure=failure)
    return _compare_with_baselines(context, step, inputs, attempt, last_round)


def _run_round(context: CheckContext, step: Step, inputs: Inputs, attempt: Attempt) -> _Round:
    files, started_ns = attempt.files or {}, time.time_ns()
    changes = build_changes(step, inputs, files, context.workspace, attempt.verbatim_files)
    runs: list[CheckRun] = []
    with context.open_sandbox(stage_targets(changes, context.workspace, files)) as sandbox:
        staged = read_targets(sandbox, context.workspace, files)
        for check in step.checks:
            runs.append(context.run_check(check, sandbox))
            current = read_targets(sandbox, context.workspace, files)
            modified = {path: data for path, data in current.items() if data != staged[path]}
            if runs[-1].result.exit_code is None:  # it was killed, perhaps during a write
                modified = {}
            if modified or runs[-1].failure:
                break
    return _Round(changes, started_ns, runs, modified)


def _compare_with_baselines(
    context: CheckContext, step: Step, inputs: Inputs, attempt: Attempt, checked: _Round
) -> Attempt:
    baselines: dict[Check, TestReport] = {}
    has_tests = any(run.report for run in checked.runs)
    text_changes = _list_text_changes(context, inputs, attempt, checked.changes) if has_tests else []
    for index, run in enumerate(checked.runs):
        if run.report and checked.changes:
            setup = [earlier.check for earlier in checked.runs[:index] if not earlier.report]
            comparison = _Comparison(context, step, checked, text_changes, setup, run.check)
            baselines[run.check], regressions = comparison.compare_report(run.report)
            if regressions:
                run = run.with_rejection(describe_regressions(regressions, get_masker(context.workspace)))
                return replace(attempt, checks=(*attempt.checks[:index], run.result), failure=run.failure)
    if not (path := step.must_fail_without):
        return replace(attempt, failure=None)
    failure = run_mutation_check(context, path, checked.changes, text_changes, checked.runs, baselines)
    return replace(attempt, failure=failure)


@dataclass(frozen=True, slots=True)
class _Comparison:
    context: CheckContext
    step: Step
    checked: _Round
    text_changes: list[TextChange]
    setup: list[Check]  # the earlier checks, which may build what `check` runs
    check: Check

    def compare_report(self, report: TestReport) -> tuple[TestReport, list[Regression]]:
        """Return the baseline of `check`, and the regressions in `report` that the step does not intend."""
        cache, abort = self.context.get_baseline_cache(self.check), self.context.abort
        with cache.hold_lock(abort):
            baseline = cache.get_baseline(self._run_command, self.checked.started_ns)
            if not baseline.is_measured and self._find_regressions(baseline.report, report):
                baseline = cache.get_baseline(self._run_command, None)
        regressions = self._find_regressions(baseline.report, report)
        if regressions and baseline.modified_ns >= self.checked.started_ns:
            # A step that was applied meanwhile may have added tests that the attempt's run could not see.
            report = self._run_command(self.checked.changes) or report
            confirmed = {regression.test for regression in self._find_regressions(baseline.report, report)}
            regressions = [regression for regression in regressions if regression.test in confirmed]
        if not regressions:
            with cache.hold_lock(abort):
                cache.record_attempt(self.checked.changes, baseline.report, report)
        return baseline.report, regressions

    def _find_regressions(self, baseline: TestReport, report: TestReport) -> list[Regression]:
        regressions = find_regressions(baseline, report)
        return [r for r in regressions if not is_intended(r, self.text_changes, self.step.allow)]

    def _run_command(self, changes: Sequence[Change] = ()) -> TestReport | None:
        """Without `changes`, the result is the baseline."""
        with self.context.open_sandbox(changes) as sandbox:
            for check in self.setup:
                self.context.run_check(check, sandbox)
            return self.context.run_check(self.check, sandbox, exhaustive=True).report


def _list_text_changes(
    context: CheckContext, inputs: Inputs, attempt: Attempt, changes: Sequence[Change]
) -> list[TextChange]:
    text_changes, files = [], attempt.files or {}
    for change in changes:
        path, before = change.path, ""
        if path in files:
            before = inputs.originals[path].text if path in inputs.originals else ""
            text_changes.append(TextChange(path, before, files[path]))
        elif change.content is None:
            with suppress(FileError):  # a binary or very large file defines no test
                data = read_bytes(context.workspace / path, path, MAX_TARGET_BYTES)
                before = decode_text_file(path, data).text
            text_changes.append(TextChange(path, before, None))
    return text_changes
