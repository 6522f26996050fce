"""Runs checks on the unmodified workspace."""

import time
from collections.abc import Sequence

from crew.plan.step import Check
from crew.sandbox import Sandbox
from crew.step.checks.command import CheckContext
from crew.step.checks.regressions import validate_report
from crew.step.models import Failure, Gate


def find_tree_failure(context: CheckContext, checks: Sequence[Check], *, is_baseline: bool) -> Failure | None:
    """Return the first failure of `checks`. With `is_baseline`, share test runs with the baseline cache."""
    opened_ns = time.time_ns()
    with context.open_sandbox(()) as sandbox:
        for index, check in enumerate(checks):
            if is_baseline:
                failure = _run_baseline(context, check, sandbox, opened_ns, is_last=index == len(checks) - 1)
            else:
                failure = context.run_check(check, sandbox).failure
            if failure:
                return failure
    return None


def _run_baseline(
    context: CheckContext, check: Check, sandbox: Sandbox, opened_ns: int, *, is_last: bool
) -> Failure | None:
    cache = context.get_baseline_cache(check)
    with cache.hold_lock(context.abort):
        # Any other check must run, since the next may read its output files.
        if is_last and not check.expect_fail and (report := cache.get_measured_report()):
            failure = Failure(Gate.CHECK, f"`{check.text}` does not pass", command=check.text)
            return failure if report.exit_code != 0 or validate_report(report) else None
        run = context.run_check(check, sandbox, exhaustive=True)
        if run.report:
            cache.offer_report(run.report, opened_ns)
        return run.failure
