"""Read the output of `cargo test`."""

import re

from crew.evidence.results import TestId, TestReport, TestResult, TestStatus, build_report
from crew.evidence.summaries import expand_counts

_BINARY = re.compile(r" +Running .*\(\S*?([^/\s]+)-[0-9a-f]{16}\)$")
_START = re.compile(r"running \d+ tests?$")
# With --nocapture, a test's own output can precede the line or separate it from its "ok".
_RESULT = re.compile(
    r"test (?:(\S+) - (\S*) ?\(line \d+\)|(\S+))(?: - [a-z ]+)? \.\.\.(?: (ignored|FAILED))?"
)
_SUMMARY = re.compile(r"test result: \w+\. (.*)")
_STATUSES = {"ignored": TestStatus.SKIPPED, "FAILED": TestStatus.FAILED, None: TestStatus.PASSED}


class CargoOutputReader:
    def __init__(self) -> None:
        self._binary = ""
        self._results: list[TestResult] = []
        self._start_index = 0  # in `_results`, of the current binary's first test
        self._started_count = self._finished_count = 0

    def read_line(self, line: str) -> None:
        if match := _BINARY.match(line):
            self._binary = match[1]
        elif _START.match(line):
            self._started_count += 1
            self._start_index = len(self._results)
        elif self._started_count == self._finished_count:
            return
        elif match := _SUMMARY.match(line):
            self._finished_count += 1
            if len(self._results) == self._start_index:  # --quiet prints no names
                self._results += expand_counts("cargo test", match[1])
        elif match := _RESULT.search(line):
            self._results.append((self._parse_id(match), _STATUSES[match[4]]))

    def build_report(self) -> TestReport | None:
        is_complete = self._started_count == self._finished_count
        return build_report(self._results, is_complete) if self._started_count else None

    def _parse_id(self, match: re.Match[str]) -> TestId:
        if match[1]:  # the line number is omitted, since any edit above the example changes it
            return TestId(match[1], (f"doctest {match[2]}".strip(),))
        name, _, case = match[3].partition("::case_")  # rstest's parameters
        return TestId(self._binary, tuple(name.split("::")), case)
