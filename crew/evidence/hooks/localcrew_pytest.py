"""A pytest plugin that records each test's status. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import localcrew_recorder as recorder
import pluggy

_hookimpl = pluggy.HookimplMarker("pytest")  # pytest itself is still being imported
_NO_TESTS_FLAGS = (
    "--collect-only --collectonly --co --version -V --help -h --markers --fixtures --funcargs "
    "--fixtures-per-test --setup-only --setup-plan --cache-show"
)


def install_hook(config_module: Any) -> None:
    # PYTEST_PLUGINS would also reach subprocesses that cannot import this module.
    if hasattr(config_module, "default_plugins"):
        config_module.default_plugins = (*config_module.default_plugins, __name__)
        fallback = os.environ.get("LOCALCREW_PYTEST_FALLBACK", "")
        os.environ["PYTEST_ADDOPTS"] = os.environ.get("PYTEST_ADDOPTS", "").replace(fallback, "").strip()


def pytest_addoption(pluginmanager: Any) -> None:
    pluginmanager.register(ResultRecorder())


class ResultRecorder:
    def __init__(self) -> None:
        self.is_recording = self.is_interrupted = False
        self.root = ""
        self.statuses: dict[str, str] = {}

    @_hookimpl(tryfirst=True)  # before conftest.py imports the code under test
    def pytest_load_initial_conftests(self, early_config: Any) -> None:
        # Only the command line counts: a flag in a configuration file may be the attempt's.
        flags = {str(argument).partition("=")[0] for argument in early_config.invocation_params.args}
        if recorder.can_start_run() and flags.isdisjoint(_NO_TESTS_FLAGS.split()):
            self.is_recording = True
            self.root = str(getattr(early_config, "rootpath", None) or early_config.rootdir)
            recorder.start_run()

    def pytest_configure(self, config: Any) -> None:
        if self.is_recording and recorder.IS_EXHAUSTIVE:
            config.option.maxfail, config.option.continue_on_collection_errors = 0, True

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.record_status(report.nodeid, "error" if report.failed else "skipped")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self.statuses[report.nodeid] = "failed"
        elif self.statuses.get(report.nodeid) != "failed" and (report.skipped or report.when == "call"):
            self.statuses[report.nodeid] = "skipped" if report.skipped else "passed"
        if report.when == "teardown" and report.nodeid in self.statuses:
            self.record_status(report.nodeid, self.statuses.pop(report.nodeid))

    def pytest_keyboard_interrupt(self) -> None:  # also called for pytest.exit()
        self.is_interrupted = True

    @_hookimpl(hookwrapper=True)
    def pytest_sessionfinish(self) -> Iterator[None]:
        if self.is_recording:
            recorder.end_run(is_complete=not self.is_interrupted)
        yield

    def record_status(self, node_id: str, status: str) -> None:
        if self.is_recording:
            file, _, rest = node_id.partition("::")
            names, bracket, parameters = rest.partition("[")
            path = os.path.normpath(os.path.join(self.root, file))
            recorder.write_record([path, names.split("::"), bracket + parameters, status])
