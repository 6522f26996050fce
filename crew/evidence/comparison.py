"""Compare a test report with its baseline. Pure."""

from collections import Counter
from dataclasses import dataclass

from crew.evidence.results import TestId, TestReport, TestStatus

_EXECUTED_STATUSES = (TestStatus.PASSED, TestStatus.FAILED)
_FAILING_STATUSES = (TestStatus.FAILED, TestStatus.ERROR)


@dataclass(frozen=True, slots=True)
class Regression:
    test: TestId
    status: TestStatus | None  # in the current report; None if the test is missing from it


def find_regressions(baseline: TestReport, current: TestReport) -> list[Regression]:
    """Return the tests that newly fail, and those that ran in `baseline` and are now skipped or missing.

    A test that fails in both reports is no regression. Nor is a missing test that a new one of the
    same name replaces, in another scope or with other parameters.
    """
    new_tests = (test for test in current.list_tests(*_EXECUTED_STATUSES) if test not in baseline.statuses)
    replacement_counts = Counter(test.names[-1:] for test in new_tests)
    regressions = [
        Regression(test, status)
        for test, status in current.statuses.items()
        if (status in _FAILING_STATUSES and baseline.statuses.get(test) not in _FAILING_STATUSES)
        or (status is TestStatus.SKIPPED and baseline.statuses.get(test) in _EXECUTED_STATUSES)
    ]
    # A file that is skipped as a whole has one result, with an empty name.
    skipped_scopes = {test.scope for test in current.list_tests(TestStatus.SKIPPED) if test.names == ("",)}
    for test in baseline.list_tests(*_EXECUTED_STATUSES):
        if test not in current.statuses:
            replacement_counts[test.names[-1:]] -= 1
            if replacement_counts[test.names[-1:]] < 0:
                status = TestStatus.SKIPPED if test.scope in skipped_scopes else None
                regressions.append(Regression(test, status))
    return regressions


def find_added_tests(baseline: TestReport, current: TestReport) -> list[TestId]:
    """Return the tests that pass in `current` and are absent from `baseline`."""
    return [test for test in current.list_tests(TestStatus.PASSED) if test not in baseline.statuses]
