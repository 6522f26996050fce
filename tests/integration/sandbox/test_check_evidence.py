"""The check stage with real pytest and unittest, in a real sandbox."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from crew.abort import AbortSignal
from crew.environment import capture_environment
from crew.plan.step import Allowance, Check, Rename, Step
from crew.settings.schema import Settings
from crew.step.changes import build_changes
from crew.step.checks.attempt import check_attempt
from crew.step.checks.command import CheckContext
from crew.step.checks.tree import find_tree_failure
from crew.step.gather import read_write_set
from crew.step.models import Attempt, Inputs

# Third-party plugins would triple the time of each run.
PYTEST = "env PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q"
UNITTEST = "python3 -m unittest"
CALC = "def add(a, b):\n    return a + b\n\n\ndef sub(a, b):\n    return a - b\n"
HEADER = "import unittest\n\nimport calc\n\n\nclass CalcTest(unittest.TestCase):\n"
TEST_ADD = "    def test_add(self):\n        assert calc.add(2, 3) == 5\n"
TEST_SUB = "    def test_sub(self):\n        assert calc.sub(2, 3) == -1\n"
TESTS = HEADER + TEST_ADD + TEST_SUB
SKIPPING_CALC = "import unittest\n" + CALC.replace("return a - b", "raise unittest.SkipTest")
EXITED, REGRESSED = "exited before it finished", "tests are now missing, skipped or failing"


class CheckHarness:
    def __init__(self, harness, monkeypatch):
        self.write_file, self.workspace = harness.write_file, harness.workspace
        self.context = CheckContext(
            harness.workspace, Settings(), capture_environment(Settings()), AbortSignal(), "run"
        )
        self.baseline_count = 0
        open_sandbox = CheckContext.open_sandbox

        def count_baselines(context, changes):
            self.baseline_count += not changes
            return open_sandbox(context, changes)

        monkeypatch.setattr(CheckContext, "open_sandbox", count_baselines)
        harness.write_file("calc.py", CALC)
        harness.write_file("test_calc.py", TESTS)

    def check_files(self, files, *commands, **fields):
        step = Step("1", 1, "T", "", tuple(files), build_checks(*commands), **fields)
        hashes, originals = read_write_set(step, self.workspace)
        inputs = Inputs(originals=originals, hashes=hashes)
        attempt = check_attempt(self.context, step, inputs, Attempt(files=files))
        changes = build_changes(step, inputs, attempt.files, self.workspace, attempt.verbatim_files)
        return attempt, {change.path: change.content for change in changes}

    def get_cause(self, files, *commands, **fields):
        failure = self.check_files(files, *commands, **fields)[0].failure
        return failure.cause if failure else ""


def build_checks(*commands):
    return tuple(Check(tuple(shlex.split(command)), command) for command in commands)


@pytest.fixture
def checker(confined, monkeypatch):
    return CheckHarness(confined, monkeypatch)


in_one_sandbox = pytest.mark.parametrize("confined", ["overlay"], indirect=True)


@in_one_sandbox
@pytest.mark.parametrize(
    ("command", "code", "expected"),
    [
        (PYTEST, "import os\nos._exit(0)\n", EXITED),
        (f"sh -c '{PYTEST}; true'", CALC.replace("return a - b", "raise KeyboardInterrupt"), EXITED),
        (PYTEST, "import pytest\nadd = sub = lambda a, b: pytest.xfail()\n", "no test passed"),
        (PYTEST, SKIPPING_CALC, REGRESSED),
        (f"env PYTHONPATH=. {PYTEST}", "import os\nos._exit(0)\n", EXITED),
        (f"env PYTHONPATH=. {PYTEST}", SKIPPING_CALC, REGRESSED),
        (f"{UNITTEST} test_calc", "import sys\nsys.exit(0)\n", EXITED),
        (f"sh -c '{UNITTEST}'", CALC.replace("return a - b", "import os; os._exit(0)"), EXITED),
        (f"sh -c '{UNITTEST} || true'", CALC.replace("a - b", "0"), REGRESSED),
        (f"env PYTHONPATH=. {UNITTEST}", "import unittest\nraise unittest.SkipTest\n", "no test passed"),
    ],
)
def test_exit_code_0_without_the_work_is_rejected(checker, command, code, expected):
    assert expected in checker.get_cause({"calc.py": code}, command)


@in_one_sandbox
def test_unittest_script_that_exits_at_import_is_rejected(checker):
    checker.write_file("test_calc.py", f"import calc\n{TESTS}\n\nunittest.main()\n")
    assert EXITED in checker.get_cause({"calc.py": "raise SystemExit\n"}, "python3 test_calc.py")
    assert not checker.get_cause({"calc.py": CALC + "\n"}, "python3 test_calc.py")


def test_rejection_names_the_skipped_test(checker):
    attempt, _ = checker.check_files({"calc.py": SKIPPING_CALC}, UNITTEST)
    assert "Error: test_calc.py::CalcTest::test_sub is now skipped" in attempt.failure.detail
    assert not attempt.checks[0].passed


@in_one_sandbox
def test_collect_only_counts_only_when_the_user_passes_it(checker):
    files = {"pytest.ini": "[pytest]\naddopts = --collect-only\n"}
    assert "no test passed" in checker.get_cause(files, PYTEST)
    assert not checker.get_cause(files, f"{PYTEST} --collect-only", "pytest --version")
    assert checker.baseline_count == 0


@in_one_sandbox
def test_users_report_and_sitecustomize_keep_working(checker):
    checker.write_file("pytest.ini", "[pytest]\naddopts = --junitxml=own.xml\n")
    checker.write_file("site/sitecustomize.py", "print('customized')\n")
    environment = checker.context.environment
    variables = environment.variables | {"PYTHONPATH": "site"}
    checker.context = replace(checker.context, environment=replace(environment, variables=variables))
    attempt, _ = checker.check_files({"calc.py": CALC + "\n"}, PYTEST, "grep -q test_add own.xml")
    assert not attempt.failure
    assert attempt.checks[0].output.startswith("customized\n..")


def test_junit_xml_counts_only_if_the_command_wrote_it(checker):
    report = '<testsuite><testcase classname="A" name="a"><skipped/></testcase></testsuite>'
    checker.write_file("source.txt", report)
    checker.write_file("target/surefire-reports/TEST-Stale.xml", report)
    assert not checker.get_cause({"a.txt": "a"}, "true")
    assert "no test passed" in checker.get_cause({"a.txt": "a"}, "cp source.txt out.xml")


@in_one_sandbox
def test_intended_changes_to_tests_are_no_regressions(checker):
    skipped = TESTS.replace("    def test_sub", "    @unittest.skip('slow')\n    def test_sub")
    filtered = CALC + "import test_calc, unittest\nunittest.TestLoader.testMethodPrefix = 'test_a'\n"
    checker.write_file("test_more.py", HEADER + TEST_ADD.replace("test_add", "test_again"))
    for files, fields in [
        ({"test_calc.py": TESTS.replace("test_sub", "test_difference")}, {}),
        ({"test_calc.py": TESTS.replace("CalcTest", "ArithmeticTest")}, {}),
        ({"test_calc.py": HEADER + TEST_ADD}, {}),
        ({"test_calc.py": skipped}, {}),
        ({}, {"deletes": ("test_calc.py",)}),
        ({}, {"renames": (Rename("test_calc.py", "test_moved.py"),)}),
        ({"calc.py": SKIPPING_CALC}, {"allow": (Allowance.SUPPRESSIONS,)}),
        ({"calc.py": filtered}, {"allow": (Allowance.DELETIONS,)}),
    ]:
        assert not checker.get_cause(files, UNITTEST, **fields)
    assert REGRESSED in checker.get_cause({"calc.py": filtered}, UNITTEST)
    assert REGRESSED in checker.get_cause({"test_calc.py": TESTS + "    test_sub = None\n"}, UNITTEST)
    assert checker.baseline_count == 1


@in_one_sandbox
def test_steps_that_share_a_command_share_one_baseline_as_they_are_applied(checker):
    def check_and_apply(index):
        text = HEADER + TEST_ADD.replace("test_add", f"test_{index}").replace(
            "add(2, 3)", f"add({index}, {5 - index})"
        )
        assert not checker.get_cause({f"test_{index}.py": text}, UNITTEST)
        checker.write_file(f"test_{index}.py", text)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check_and_apply, range(12)))
    assert checker.baseline_count == 1
    skips_one = "import unittest\n" + CALC.replace(
        "    return a + b", "    if a == 7: raise unittest.SkipTest\n    return a + b"
    )
    for _ in range(2):
        assert (
            "test_7 is now skipped" in checker.check_files({"calc.py": skips_one}, UNITTEST)[0].failure.detail
        )
    assert checker.baseline_count == 2


@in_one_sandbox
def test_users_edit_invalidates_the_baseline(checker):
    checker.write_file("test_calc.py", HEADER + TEST_ADD)
    assert not checker.get_cause({"calc.py": SKIPPING_CALC}, UNITTEST)
    checker.write_file("test_calc.py", TESTS)
    assert REGRESSED in checker.get_cause({"calc.py": SKIPPING_CALC}, UNITTEST)


@in_one_sandbox
def test_test_added_during_the_check_is_not_missing(checker, monkeypatch):
    get_cache = CheckContext.get_baseline_cache

    def add_test(context, check):
        checker.write_file("test_late.py", HEADER + TEST_ADD.replace("test_add", "test_late"))
        return get_cache(context, check)

    monkeypatch.setattr(CheckContext, "get_baseline_cache", add_test)
    assert not checker.get_cause({"calc.py": CALC + "\n"}, UNITTEST)


@in_one_sandbox
def test_tree_checks_need_a_passed_test_and_supply_the_baseline(checker):
    assert not find_tree_failure(checker.context, build_checks(UNITTEST), is_baseline=True)
    assert not checker.get_cause({"calc.py": CALC + "\n"}, UNITTEST)
    assert checker.baseline_count == 1
    checker.write_file("calc.py", "import os\nos._exit(0)\n")
    assert EXITED in find_tree_failure(checker.context, build_checks(UNITTEST), is_baseline=False).cause


@in_one_sandbox
def test_cached_baseline_keeps_the_exit_code(checker):
    checks = build_checks(f"sh -c '{UNITTEST}; exit 1'")
    for _ in range(2):
        assert find_tree_failure(checker.context, checks, is_baseline=True)


@in_one_sandbox
@pytest.mark.parametrize(
    ("tests", "expected"),
    [
        (TEST_ADD + TEST_SUB, ""),
        (TEST_ADD.replace("2, 3", "1, 4"), ""),
        (TEST_ADD + "    def test_sub(self):\n        assert calc.sub\n", "the new tests still pass"),
        (TEST_ADD + "    # test_sub\n", "no test that this step added"),
    ],
)
def test_must_fail_without_judges_the_steps_own_tests(checker, tests, expected):
    checker.write_file("test_calc.py", HEADER + TEST_ADD)
    cause = checker.get_cause({"test_calc.py": HEADER + tests}, f"{UNITTEST} -f", must_fail_without="calc.py")
    assert expected in cause if expected else not cause


@pytest.mark.parametrize("text", ["old\n", "new\n"], ids=["unchanged", "changed"])
@pytest.mark.parametrize(
    ("original", "formatted"), [(b"\xef\xbb\xbfold\r\n", b"a\nb\n"), (b"old\n", b"\xef\xbb\xbfa\r\nb\n")]
)
def test_bytes_that_a_formatter_writes_become_the_attempt(checker, text, original, formatted):
    (checker.workspace / "a.txt").write_bytes(original)
    (checker.workspace / "formatted").write_bytes(formatted)
    fixer = "sh -c 'cmp -s formatted a.txt || { cp formatted a.txt; exit 1; }'"
    attempt, contents = checker.check_files({"a.txt": text}, fixer)
    assert not attempt.failure
    assert (attempt.files, contents) == ({"a.txt": "a\nb\n"}, {"a.txt": formatted})


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo >> a.json", "modifies a.json on every run"),
        ("rm a.json", "deleted a.json"),
        ("ln -sf /etc/passwd a.json", "deleted a.json"),
        (": > a.json", "emptied a.json"),
        ("echo [] > a.json", "left a.json invalid"),
        ("echo {  } > a.json", "`grep -q key a.json` exited 1"),
    ],
)
def test_modified_target_must_be_stable_valid_and_pass_earlier_checks(checker, script, expected):
    commands = ("grep -q key a.json", f"sh -c '{script}'")
    assert expected in checker.get_cause(
        {"a.json": '{"key": 1}\n'}, *commands, output_schema={"type": "object"}
    )
