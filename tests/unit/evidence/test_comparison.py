import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.evidence.comparison import Regression, find_added_tests, find_regressions
from crew.evidence.results import TestId, TestReport, TestStatus
from crew.step.checks.regressions import TextChange, is_intended

PASSED, FAILED, SKIPPED, ERROR = TestStatus
A, B = TestId("t.py", ("test_a",)), TestId("t.py", ("test_b",))
names = st.text("ab", min_size=1, max_size=2)
reports = st.dictionaries(st.builds(TestId, names, st.tuples(names), names), st.sampled_from(TestStatus))


@pytest.mark.parametrize(
    ("before", "after", "is_regression"),
    [
        (PASSED, SKIPPED, True),
        (PASSED, FAILED, True),
        (PASSED, None, True),
        (FAILED, SKIPPED, True),
        (FAILED, None, True),
        (None, FAILED, True),
        (FAILED, FAILED, False),
        (FAILED, PASSED, False),
        (SKIPPED, None, False),
        (ERROR, None, False),
        (None, SKIPPED, False),
    ],
)
def test_status_changes(before, after, is_regression):
    baseline, current = (TestReport({A: status} if status else {}) for status in (before, after))
    assert find_regressions(baseline, current) == ([Regression(A, after)] if is_regression else [])


def test_moved_test_replaces_one_missing_test_only():
    duplicate_id, moved = TestId("u.py", ("test_a",)), TestId("v.py", ("Suite", "test_a"))
    baseline = TestReport({A: PASSED, duplicate_id: PASSED})
    assert find_regressions(baseline, TestReport({moved: PASSED})) == [Regression(duplicate_id, None)]
    assert len(find_regressions(baseline, TestReport({moved: SKIPPED, B: PASSED}))) == 2


def test_tests_of_a_skipped_file_are_skipped():
    current = TestReport({TestId("t.py", ("",)): SKIPPED})
    assert find_regressions(TestReport({A: PASSED}), current) == [Regression(A, SKIPPED)]


@given(reports, reports)
def test_passing_more_tests_is_never_a_regression(statuses, others):
    added = dict.fromkeys(others.keys() - statuses.keys(), PASSED)
    baseline, current = TestReport(statuses), TestReport(statuses | added)
    assert find_regressions(baseline, current) == []
    assert set(find_added_tests(baseline, current)) == set(added)


@pytest.mark.parametrize(
    ("test", "status", "before", "after", "expected"),
    [
        (TestId("pkg", ("TestA",)), None, "func TestA(", "func TestB(", True),
        (TestId("pkg", ("TestA",)), None, "func TestA(", "//go:build no\nfunc TestA(", False),
        (TestId("pkg", ("TestA",)), SKIPPED, "func TestA() {}", "func TestA() { t.Skip() }", True),
        (TestId("pkg", ("TestA",)), SKIPPED, "func Add() {}", "func Add() { t.Skip() }", False),
        (TestId("f", ("adds 1",)), None, "test.each([1])('adds %i'", "test.each([2])('adds %i'", True),
        (TestId("f", ("adds",)), SKIPPED, "it('adds'); it('b')", "it('adds'); it.only('b')", False),
        (TestId("cargo test", ()), None, "#[test] fn a #[test] fn b", "#[test] fn a", True),
        (TestId("cargo test", ()), None, "#[test] fn a", "#[cfg(any())] #[test] fn a", False),
    ],
)
def test_only_a_change_to_the_definition_accounts_for_a_regression(test, status, before, after, expected):
    assert is_intended(Regression(test, status), [TextChange("f", before, after)], ()) is expected
