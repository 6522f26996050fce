"""Read the files that the modules in `hooks/` write, one for each run of a test runner.

Each line is JSON: "start", "end", or [file, names, parameters, status].
"""

import json
from collections.abc import Sequence
from pathlib import Path

from crew.evidence.results import TestId, TestReport, TestStatus, build_report


def parse_hook_output(data: bytes, roots: Sequence[Path]) -> TestReport:
    """`roots` are the paths at which the runner may have seen the workspace."""
    prefixes = [f"{root}/" for root in roots]
    results, is_complete = [], False
    for line in data.splitlines():
        try:
            record = json.loads(line)
        except ValueError:  # the process was killed during a write
            record = None
        is_complete = record == "end"
        match record:
            case [str(file), list(names), str(parameters), "passed" | "failed" | "skipped" | "error" as name]:
                scope = file.removeprefix(next(filter(file.startswith, prefixes), ""))
                results.append((TestId(scope, tuple(map(str, names)), parameters), TestStatus(name)))
    return build_report(results, is_complete)
