"""`must_fail_without`: the tests that a step adds must fail when a Python file's functions raise."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from crew.evidence.comparison import find_added_tests
from crew.evidence.results import TestId, TestReport, TestStatus
from crew.plan.step import Check
from crew.step.checks.command import CheckContext, CheckRun
from crew.step.checks.regressions import TextChange
from crew.step.gather import MAX_TARGET_BYTES, convert_file_errors
from crew.step.models import Failure, Gate, StepError
from crew.workspace.files import decode_text_file, get_file_mode, read_bytes
from crew.workspace.models import Change
from crew.workspace.paths import resolve_write_path

_RAISE = "raise NotImplementedError('broken on purpose, by must_fail_without')"


def run_mutation_check(
    context: CheckContext,
    path: str,
    changes: Sequence[Change],
    text_changes: Sequence[TextChange],
    runs: Sequence[CheckRun],
    baselines: Mapping[Check, TestReport],
) -> Failure | None:
    """Rerun the checks of `runs` with `path` mutated. Return a failure if they still pass."""
    mutant = build_mutant(context.workspace, path)
    target_tests = {
        run.check: _select_tests(run.report, baselines.get(run.check, TestReport()), text_changes)
        for run in runs
        if run.report
    }
    detail = f"The new tests must call the functions of {path}, and assert on what they return."
    if target_tests and not any(target_tests.values()):
        return Failure(Gate.CHECK, "the checks ran no test that this step added or changed", detail)
    with context.open_sandbox([*(change for change in changes if change.path != path), mutant]) as sandbox:
        for check in (run.check for run in runs):
            run = context.run_check(check, sandbox, exhaustive=True)
            statuses = run.report.statuses if run.report else {}
            is_killed = any(statuses.get(t) is not TestStatus.PASSED for t in target_tests.get(check, ()))
            if is_killed or (run.failure and not target_tests):
                return None
    subject = "the new tests" if target_tests else "the checks"
    return Failure(Gate.CHECK, f"{subject} still pass when every function of {path} raises", detail)


def _select_tests(report: TestReport, baseline: TestReport, changes: Sequence[TextChange]) -> list[TestId]:
    """Return the tests that the step added or, if there are none, those whose definition it changed."""
    passed = report.list_tests(TestStatus.PASSED)
    if not all(test.names for test in passed):  # only counts are known
        return passed
    if added := find_added_tests(baseline, report):
        return added
    differences = ({*_dump_functions(c.after or "")} - {*_dump_functions(c.before)} for c in changes)
    changed_names = {name for functions in differences for name, _ in functions}
    return [test for test in passed if test.names[-1] in changed_names]


def _dump_functions(source: str) -> Iterator[tuple[str, str]]:
    with suppress(SyntaxError, ValueError, RecursionError):
        yield from ((node.name, ast.dump(node)) for node in _list_functions(ast.parse(source)))


def _list_functions(tree: ast.AST) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]


def build_mutant(workspace: Path, path: str) -> Change:
    """Insert a raise before each function body of `path`. Keeping the body preserves generators."""
    if not path.endswith(".py"):
        raise StepError(Gate.CONTEXT, f"must_fail_without works on Python files only, and {path} is not one")
    with convert_file_errors():
        file = resolve_write_path(workspace, path)
        data = read_bytes(file, path, MAX_TARGET_BYTES, "the limit for must_fail_without")
        source = decode_text_file(path, data)
    try:
        tree = ast.parse(source.text)
        functions = _list_functions(tree)
        for function in functions:
            function.body.insert(0 if ast.get_docstring(function) is None else 1, ast.parse(_RAISE).body[0])
        mutated = ast.unparse(tree)
    except (SyntaxError, RecursionError) as error:
        raise StepError(Gate.CONTEXT, f"must_fail_without cannot parse {path}: {error}") from None
    if not functions:
        raise StepError(Gate.CONTEXT, f"must_fail_without has no function to break in {path}")
    return Change(path, source.sha, f"{mutated}\n".encode(), get_file_mode(file))
