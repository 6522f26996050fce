"""Per-test results, in one form for every test runner."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum


class TestStatus(StrEnum):
    __test__ = False

    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"  # also an expected failure
    ERROR = "error"  # of collection or of a fixture, so its id may not be that of a test


@dataclass(frozen=True, slots=True)
class TestId:
    __test__ = False

    scope: str  # the workspace-relative file if the runner names one; otherwise a package or binary
    names: tuple[str, ...]  # enclosing classes or groups, then the test; empty if only counts are known
    parameters: str = ""  # distinguishes the cases of one definition

    @property
    def label(self) -> str:
        """The name for messages. It omits `parameters`, which can hold secret values."""
        return "::".join(filter(None, (self.scope, *self.names)))


TestResult = tuple[TestId, TestStatus]


@dataclass(frozen=True, slots=True)
class TestReport:
    __test__ = False

    statuses: dict[TestId, TestStatus] = field(default_factory=dict)
    is_complete: bool = True  # False if a runner started and exited before it finished
    exit_code: int | None = 0  # of the command; None after a timeout

    def list_tests(self, *statuses: TestStatus) -> list[TestId]:
        return [test for test, status in self.statuses.items() if status in statuses]

    def count_tests(self, status: TestStatus) -> int:
        return sum(other is status for other in self.statuses.values())


def build_report(results: Iterable[TestResult], is_complete: bool = True) -> TestReport:
    """Number the repetitions of an id, so that tests with the same title stay distinct."""
    counts: Counter[TestId] = Counter()
    statuses = {}
    for test, status in results:
        counts[test] += 1
        suffix = f"#{counts[test]}" if counts[test] > 1 else ""
        statuses[replace(test, parameters=test.parameters + suffix) if suffix else test] = status
    return TestReport(statuses, is_complete)


def merge_reports(reports: Iterable[TestReport | None]) -> TestReport | None:
    """Return None if every element of `reports` is None."""
    present = [report for report in reports if report]
    if len(present) < 2:
        return next(iter(present), None)
    results = (result for report in present for result in report.statuses.items())
    return build_report(results, all(report.is_complete for report in present))
