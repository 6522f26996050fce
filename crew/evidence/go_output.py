"""Read the output of `go test -v` and `go test -json`."""

import json
import re
from contextlib import suppress

from crew.evidence.results import TestId, TestReport, TestResult, TestStatus, build_report

_STATUSES = {"pass": TestStatus.PASSED, "fail": TestStatus.FAILED, "skip": TestStatus.SKIPPED}
_PROGRESS = re.compile(r"=== (RUN|PAUSE|CONT|NAME) +(\S*)$")
_RESULT = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$")  # may follow output with no newline
_PACKAGE = re.compile(r"(ok  |FAIL|\?   )\t(\S+)(.*)")


class GoOutputReader:
    def __init__(self, is_verbose: bool) -> None:
        """`is_verbose` says that the command is known to print each test, as no wrapper can reset GOFLAGS."""
        self._is_verbose = is_verbose
        self._has_run = False
        self._results: list[TestResult] = []
        self._package_results: list[tuple[str, TestStatus]] = []  # the package's name follows its tests
        self._passed_packages: list[str] = []
        self._running_count = 0

    def read_line(self, line: str) -> bool:
        """Return False for a line that only `-v` prints and that reports no problem."""
        if line.startswith('{"Time":'):
            with suppress(ValueError, KeyError):
                self._read_event(json.loads(line))
        elif match := _PROGRESS.match(line):
            self._is_verbose = True
            self._running_count += match[1] == "RUN"
            return False
        elif match := _RESULT.search(line):
            self._running_count -= 1
            self._package_results.append((match[2], _STATUSES[match[1].lower()]))
            return match[1] != "PASS"
        elif match := _PACKAGE.match(line):
            self._has_run = True
            for name, status in self._package_results:
                self._add_result(match[2], name, status)
            self._package_results = []
            if match[1] == "ok  " and "[no tests to run]" not in match[3]:
                self._passed_packages.append(match[2])
        return True

    def build_report(self) -> TestReport | None:
        if not self._has_run:
            return None
        if self._is_verbose:
            return build_report(self._results, self._running_count <= 0)
        packages = [(TestId(package, ()), TestStatus.PASSED) for package in self._passed_packages]
        return build_report([*self._results, *packages])

    def _read_event(self, event: dict[str, str]) -> None:
        action, package = event["Action"], event["Package"]
        self._has_run = self._is_verbose = True
        if action == "run" and not event["Test"].startswith("Benchmark"):
            self._running_count += 1
        elif action in _STATUSES and "Test" in event:
            self._running_count -= 1
            self._add_result(package, event["Test"], _STATUSES[action])

    def _add_result(self, package: str, name: str, status: TestStatus) -> None:
        function, _, subtest = name.partition("/")
        self._results.append((TestId(package, (function,), subtest), status))
