"""Runs check commands in a sandbox, and evaluates their exit codes and test results."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from crew.abort import AbortSignal
from crew.environment import Environment
from crew.evidence.baseline import BaselineCache, get_baseline_cache
from crew.evidence.results import TestReport
from crew.evidence.runner import run_with_report
from crew.plan.step import Check
from crew.sandbox import Sandbox, open_sandbox
from crew.settings.schema import Settings
from crew.step.checks.regressions import Rejection, validate_report
from crew.step.failures import build_check_failure
from crew.step.models import Failure, Gate
from crew.workspace.models import Change, CheckResult


@dataclass(frozen=True, slots=True)
class CheckRun:
    check: Check
    result: CheckResult
    report: TestReport | None  # None if the command was not a test run
    failure: Failure | None

    def with_rejection(self, rejection: Rejection) -> "CheckRun":
        output = f"{self.result.output.rstrip()}\n{rejection.detail}".lstrip()
        cause = f"`{self.check.text}` exited 0, but {rejection.reason}"
        failure = Failure(Gate.CHECK, cause, output, self.check.text)
        return replace(self, result=replace(self.result, passed=False, output=output), failure=failure)


@dataclass(frozen=True, slots=True)
class CheckContext:
    workspace: Path
    settings: Settings
    environment: Environment
    abort: AbortSignal
    execution_id: str  # each start or resume of a run has its own environment

    def open_sandbox(self, changes: Sequence[Change]) -> AbstractContextManager[Sandbox]:
        return open_sandbox(self.workspace, changes, self.settings.checks, self.environment)

    def run_check(self, check: Check, sandbox: Sandbox, *, exhaustive: bool = False) -> CheckRun:
        timeout = check.timeout or self.settings.run.check_timeout
        if check.expect_fail:
            process, report = sandbox.run(check.argv, timeout=timeout, abort=self.abort), None
        else:
            process, report = run_with_report(
                sandbox, check.argv, timeout, self.abort, self.workspace, exhaustive
            )
        # Only exit code 1 means "no match"; other codes report a crash or a missing file.
        passed = process.exit_code == (1 if check.expect_fail else 0)
        hint = "" if passed else process.sandbox_hint
        result = CheckResult(check.text, passed, process.exit_code, process.output, process.seconds, hint)
        run = CheckRun(check, result, report, None if passed else build_check_failure(result))
        rejection = validate_report(report) if passed and report else None
        return run.with_rejection(rejection) if rejection else run

    def get_baseline_cache(self, check: Check) -> BaselineCache:
        return get_baseline_cache(self.workspace, (self.execution_id, check.argv))
