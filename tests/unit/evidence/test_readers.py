"""The readers of test results, on output recorded from the real runners."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.evidence.hook_output import parse_hook_output
from crew.evidence.junit import parse_junit
from crew.evidence.results import TestStatus
from crew.evidence.runner import ConsoleReader

RECORDINGS_DIR = Path(__file__).parent / "recorded"
GO_STATUSES = {
    "example.com/calc::TestAdd": "passed",
    "example.com/calc::TestTable": "passed",
    "example.com/calc::TestTable one": "passed",
    "example.com/calc::TestTable two_words": "passed",
    "example.com/calc::TestLater": "skipped",
    "example.com/calc/sub::TestAdd": "passed",
}


def read_console(data, argv=("make", "test"), chunk_size=1 << 16):
    reader = ConsoleReader(argv, hidden_text="\0hidden")
    chunks = [data[start : start + chunk_size] for start in range(0, len(data), chunk_size)]
    return reader, b"".join(map(reader.filter_chunk, [*chunks, b""]))


def read_recorded(name):
    return (RECORDINGS_DIR / name).read_bytes()


def get_statuses(report):
    return {f"{test.label} {test.parameters}".strip(): status for test, status in report.statuses.items()}


@pytest.mark.parametrize("name", ["go.txt", "go_json.txt"])
def test_go_output_reports_each_test_and_subtest(name):
    report = read_console(read_recorded(name))[0].go.build_report()
    assert get_statuses(report) == GO_STATUSES
    assert report.is_complete


def test_go_progress_lines_are_removed_unless_the_user_asked_for_them():
    recorded = read_recorded("go.txt")
    output = read_console(recorded)[1]
    assert b"=== " not in output
    assert b"--- PASS" not in output
    assert b"--- SKIP: TestLater" in output
    assert read_console(recorded, ("go", "test", "-v"))[1] == recorded


def test_go_package_with_no_test_lines_passes_only_behind_a_wrapper():
    recorded = read_recorded("go_plain.txt")
    assert read_console(recorded)[0].go.build_report().count_tests(TestStatus.PASSED) == 2
    assert not read_console(recorded, ("go", "test"))[0].go.build_report().statuses


def test_go_test_that_never_ends_makes_the_report_incomplete():
    output = b"=== RUN   TestA\n--- PASS: TestA (0.00s)\n=== RUN   TestB\nok  \texample.com/calc\t0.002s\n"
    assert not read_console(output)[0].go.build_report().is_complete


@pytest.mark.parametrize("name", ["cargo.txt", "cargo_nocapture.txt"])
def test_cargo_output_reports_unit_integration_and_documentation_tests(name):
    assert get_statuses(read_console(read_recorded(name))[0].cargo.build_report()) == {
        "calc::tests::adds": "passed",
        "calc::tests::panics": "passed",
        "calc::tests::later": "skipped",
        "api::outer": "passed",
        "src/lib.rs::doctest add": "passed",
    }


def test_cargo_binary_with_no_summary_makes_the_report_incomplete():
    recorded = read_recorded("cargo.txt").replace(b"test result:", b"", 1)
    assert not read_console(recorded)[0].cargo.build_report().is_complete


@pytest.mark.parametrize(
    ("name", "reader", "passed_count"),
    [("cargo_quiet.txt", "cargo", 4), ("jest.txt", "summaries", 3), ("vitest.txt", "summaries", 3)],
)
def test_summaries_report_counts(name, reader, passed_count):
    report = getattr(read_console(read_recorded(name))[0], reader).build_report()
    assert report.count_tests(TestStatus.PASSED) == passed_count
    assert report.count_tests(TestStatus.SKIPPED) == 1


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("go test -run=^$ ./...", True),
        ("go test -run ^$ -bench .", True),
        ("go test -list . ./...", True),
        ("go test -run TestAdd -count=1 -cover", False),
        ("pytest --cov", False),
    ],
)
def test_commands_that_request_no_tests(command, expected):
    assert read_console(b"", command.split())[0].requests_no_tests is expected


def test_junit_reports_each_case_and_rejects_other_documents():
    report = parse_junit(read_recorded("vitest_junit.xml"))
    assert list(report.statuses.values()) == ["passed", "passed", "passed", "skipped"]
    for data in (b"<project/>", b"<testsuite", b'<?xml version="1.0" encoding="nope"?><testsuite/>'):
        assert parse_junit(data) is None


@given(st.sampled_from(["go.txt", "cargo.txt", "vitest.txt"]), st.integers(1, 200))
def test_chunk_boundaries_change_nothing(name, chunk_size):
    whole, expected_output = read_console(read_recorded(name))
    chunked, output = read_console(read_recorded(name), chunk_size=chunk_size)
    assert output == expected_output
    for reader in ("go", "cargo", "summaries"):
        assert getattr(chunked, reader).build_report() == getattr(whole, reader).build_report()


@given(st.binary().filter(lambda data: b"\x1b" not in data))
def test_other_output_is_kept_and_is_no_test_run(data):
    reader, output = read_console(data + b"x" * 5000, chunk_size=999)
    assert output == data + b"x" * 5000
    assert not (reader.go.build_report() or reader.cargo.build_report() or reader.summaries.build_report())
    assert not parse_hook_output(data, []).is_complete
