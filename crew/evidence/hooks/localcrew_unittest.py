"""Records each test's status under any runner that calls unittest.TestSuite.run."""

from __future__ import annotations

import os
import sys
from typing import Any

import localcrew_recorder as recorder

__unittest = True  # unittest omits this module's frames from tracebacks
_STATUS_BY_METHOD = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSubTest": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
}


def install_hook(unittest: Any) -> None:
    create_tests, run_suite = unittest.TestProgram.createTests, unittest.TestSuite.run

    def create_tests_recorded(program: Any, *args: Any, **kwargs: Any) -> Any:
        if recorder.can_start_run():  # loading imports the code under test, which may exit
            recorder.write_record("start")
        return create_tests(program, *args, **kwargs)

    def run_suite_recorded(suite: Any, result: Any, *args: Any, **kwargs: Any) -> Any:
        if not recorder.can_start_run():
            return run_suite(suite, result, *args, **kwargs)
        recorder.start_run()
        if recorder.IS_EXHAUSTIVE:
            result.failfast = False
        statuses: dict[tuple[str, ...], str] = {}
        methods = {name: getattr(result, name) for name in _STATUS_BY_METHOD if hasattr(result, name)}
        for name, method in methods.items():
            setattr(result, name, _wrap_method(name, method, statuses))
        is_complete = False
        try:
            run_suite(suite, result, *args, **kwargs)
            is_complete = not getattr(result, "shouldStop", False)
        finally:
            for name, method in methods.items():
                setattr(result, name, method)
            for (file, *names), status in statuses.items():
                recorder.write_record([file, names, "", status])
            recorder.end_run(is_complete)
        return result

    unittest.TestProgram.createTests, unittest.TestSuite.run = create_tests_recorded, run_suite_recorded


def _wrap_method(name: str, method: Any, statuses: dict[tuple[str, ...], str]) -> Any:
    def record_status(test: Any, *args: Any, **kwargs: Any) -> Any:
        status = _STATUS_BY_METHOD[name]
        if name == "addSubTest" and args[-1] is None:  # a subtest passed
            status = "passed"
        test_case = getattr(test, "test_case", test)  # a skipped subtest stands for its test
        module = sys.modules.get(type(test_case).__module__)
        file = os.path.abspath(getattr(module, "__file__", None) or "")
        if type(test_case).__name__ in ("_FailedTest", "_ErrorHolder") and status == "failed":
            status = "error"
        key = (file, *test_case.id().split(".")[-2:])
        if statuses.get(key) != "failed" and not (status == "skipped" and key in statuses):
            statuses[key] = status
        return method(test, *args, **kwargs)

    return record_status
