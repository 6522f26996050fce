"""Decides which differences from the test baseline a step intends, and describes the others."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from crew.evidence.comparison import Regression
from crew.evidence.results import TestId, TestReport, TestStatus
from crew.plan.step import Allowance
from crew.step.reply.suppressions import count_skip_markers
from crew.workspace.secrets.masker import Masker

MAX_LISTED_TESTS = 10
_TEST_DEFINITION = re.compile(r"#\[[\w:]*test\b|\bdef test|\bfunc Test|\b(it|test)[.(]")
_DESCRIPTIONS = {None: "no longer runs", TestStatus.SKIPPED: "is now skipped or marked as expected to fail"}


@dataclass(frozen=True, slots=True)
class TextChange:
    path: str
    before: str  # empty for a new file
    after: str | None  # None if the file is deleted or renamed


@dataclass(frozen=True, slots=True)
class Rejection:
    """Why a test run that exited 0 does not pass."""

    reason: str
    detail: str


def validate_report(report: TestReport) -> Rejection | None:
    if not report.is_complete:
        return Rejection(
            "the test runner exited before it finished",
            "Error: the process exited while tests were being imported or run. "
            "Remove the exit call from code that the tests import or call.",
        )
    if report.count_tests(TestStatus.PASSED):
        return None
    if skipped_count := report.count_tests(TestStatus.SKIPPED):
        detail = f"Error: {skipped_count} skipped or expected to fail, and none passed."
        detail += " Make them run and pass."
    else:
        detail = "Error: no test ran and passed. Tests must be found and run, with no early exit."
    return Rejection("no test passed", detail)


def describe_regressions(regressions: Sequence[Regression], masker: Masker) -> Rejection:
    names = (r.test.label if r.test.names else f"a test of {r.test.scope}" for r in regressions)
    changes = (_DESCRIPTIONS.get(regression.status, "now fails") for regression in regressions)
    lines = list(dict.fromkeys(map("Error: {} {}.".format, names, changes)))
    if len(lines) > MAX_LISTED_TESTS:
        lines[MAX_LISTED_TESTS:] = [f"And {len(lines) - MAX_LISTED_TESTS:,} more."]
    lines.append("Every test that ran before the change must still run, and pass.")
    return Rejection("tests are now missing, skipped or failing", masker.mask_output("\n".join(lines)))


def is_intended(regression: Regression, changes: Sequence[TextChange], allow: Collection[Allowance]) -> bool:
    """Whether the step's own changes, which the reply gates have accepted, account for `regression`."""
    test = regression.test
    if regression.status is TestStatus.SKIPPED:
        return Allowance.SUPPRESSIONS in allow or any(_adds_skip_marker(change, test) for change in changes)
    if regression.status is not None:
        return False
    if Allowance.DELETIONS in allow or any(_removes_test(change, test) for change in changes):
        return True
    # A skipped module reports none of its tests, and counts do not say which test was skipped.
    is_skip_allowed = Allowance.SUPPRESSIONS in allow and not test.names
    return is_skip_allowed or any(_adds_skip_marker(change, test) for change in changes)


def _adds_skip_marker(change: TextChange, test: TestId) -> bool:
    is_related = not test.names or _defines_test(change, test) or change.path.endswith("conftest.py")
    return is_related and count_skip_markers(change.after or "") > count_skip_markers(change.before)


def _removes_test(change: TextChange, test: TestId) -> bool:
    before, after = change.before, change.after or ""
    if not test.names:
        return len(_TEST_DEFINITION.findall(after)) < len(_TEST_DEFINITION.findall(before))
    if change.after is None and _count_word(PurePosixPath(change.path).stem, test.parameters):
        return True  # the test is parametrised over files
    if not _defines_test(change, test):
        return False
    is_generated = bool(test.parameters) or not _count_word(test.names[-1], before)
    return is_generated or any(_count_word(name, after) < _count_word(name, before) for name in test.names)


def _defines_test(change: TextChange, test: TestId) -> bool:
    """The name is searched too: some runners name no file, and a base class may define the test."""
    return change.path == test.scope or bool(_count_word(test.names[-1], change.before))


def _count_word(word: str, text: str) -> int:
    return len(re.findall(rf"(?<!\w){re.escape(word)}(?!\w)", text)) if word and word in text else 0
