"""Read test counts from a runner's summary, for a wrapper that resets the variable that loads our hook."""

import re

from crew.evidence.results import TestId, TestReport, TestResult, TestStatus, build_report

MAX_TEST_COUNT = 1_000_000
_COUNT = re.compile(r"(\d{1,9}) (passed|failed|skipped|ignored|todo)\b")
_JAVASCRIPT_SUMMARY = re.compile(r"Tests: {2,}(.*\d+ total)$| +Tests {2}(\d.* \(\d+\))$")
_JEST_EXIT = re.compile(r" +● +process\.exit called with ")
_UNITTEST_COUNT = re.compile(r"Ran (\d{1,9}) tests? in [\d.]+s$")
_UNITTEST_OK = re.compile(r"OK(?: \((.*)\))?$")


def expand_counts(runner: str, summary: str) -> list[TestResult]:
    """Return one unnamed result for each test in a `summary` such as "2 passed, 1 skipped"."""
    results: list[TestResult] = []
    for count, word in _COUNT.findall(summary):
        status = TestStatus(word) if word in ("passed", "failed") else TestStatus.SKIPPED
        results += [(TestId(runner, (), status), status)] * min(int(count), MAX_TEST_COUNT)
    return results


class SummaryReader:
    def __init__(self) -> None:
        self._summaries: list[tuple[str, str]] = []
        self._unittest_count: int | None = None
        self._is_complete = True

    def read_line(self, line: str) -> None:
        if match := _JAVASCRIPT_SUMMARY.match(line):
            self._summaries.append(("jest", match[1]) if match[1] else ("vitest", match[2]))
        elif _JEST_EXIT.match(line):
            self._is_complete = False
        elif match := _UNITTEST_COUNT.match(line):
            self._unittest_count = int(match[1])
        elif self._unittest_count is not None and (match := _UNITTEST_OK.match(line)):
            skipped_count = sum(int(count) for count in re.findall(r"=(\d{1,9})", match[1] or ""))
            passed_count = max(0, self._unittest_count - skipped_count)
            self._summaries.append(("unittest", f"{passed_count} passed, {skipped_count} skipped"))
            self._unittest_count = None

    def build_report(self) -> TestReport | None:
        if self._is_complete and not self._summaries:
            return None
        results = (result for summary in self._summaries for result in expand_counts(*summary))
        return build_report(results, self._is_complete)
