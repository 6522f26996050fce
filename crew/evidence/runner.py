"""Run a command in a sandbox and collect the results of any test runner that it starts.

Runners are instrumented through environment variables, so wrappers and the user's flags need no parsing.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from crew.abort import AbortSignal
from crew.evidence.cargo_output import CargoOutputReader
from crew.evidence.go_output import GoOutputReader
from crew.evidence.hook_output import parse_hook_output
from crew.evidence.junit import parse_junit
from crew.evidence.results import TestReport, merge_reports
from crew.evidence.summaries import SummaryReader
from crew.sandbox import CommandResult, Sandbox
from crew.sandbox.base import read_sandbox_file

Argv = Sequence[str]
MAX_REPORT_BYTES = 256 << 20
MAX_LINE_BYTES = 4096  # a longer line is kept in the output but not parsed
_ANSI_COLOR = re.compile(rb"\x1b\[[\d;]*m")
# Flags with which the user asks a runner to build, list or benchmark instead of running tests.
_NO_TESTS_REQUESTED = re.compile(
    r"\bgo test\b.* -(run[= ]['\"]*\^\$|(list|bench|c)\b)|\bcargo bench\b| --(collect-only|co)\b"
)
_JUNIT_PATH = re.compile(r"(^|/)(junit[^/]*|TEST-[^/]*|test-(results|reports)/.*)\.xml$")
_NON_REPORT_DIRECTORIES = {"node_modules", ".git", "classes", "test-classes", "resources"}


def run_with_report(
    sandbox: Sandbox, argv: Argv, timeout: float, abort: AbortSignal, workspace: Path, exhaustive: bool
) -> tuple[CommandResult, TestReport | None]:
    """Return no report if the command was not a test run.

    Test files are named relative to `workspace`.
    With `exhaustive`, pytest and unittest continue after a failure or a collection error.
    """
    directory = Path(mkdtemp(prefix="tests-", dir=sandbox.private_directory))
    started_ns = directory.stat().st_mtime_ns  # the file system's clock lags time.time_ns()
    for name, source in _load_hooks().items():
        (directory / name).write_bytes(source)
    mount = sandbox.private_mount / directory.name
    console = ConsoleReader(argv, hidden_text=f"{directory.name}/pytest.xml")
    variables = _build_variables(sandbox.variables, mount, exhaustive)
    finished = sandbox.run(
        argv, timeout=timeout, abort=abort, variables=variables, output_filter=console.filter_chunk
    )
    roots = (sandbox.written_root, workspace.resolve())
    hook_report = merge_reports(
        parse_hook_output(read_sandbox_file(directory, file, MAX_REPORT_BYTES) or b"", roots)
        for file in sorted(directory.glob("*.jsonl"))
    )
    report = merge_reports([hook_report, console.go.build_report(), console.cargo.build_report()])
    if not report:
        report = _read_junit(directory, "pytest.xml") or merge_reports(
            _read_junit(sandbox.written_root, path) for path in _find_junit_files(sandbox, argv, started_ns)
        )
    report = report or console.summaries.build_report()
    if not report and (directory / "pytest.log").exists() and not console.has_pytest_xml:
        report = TestReport(is_complete=False)
    if report and not report.statuses and console.requests_no_tests:
        report = None
    return finished, report and replace(report, exit_code=finished.exit_code)


class ConsoleReader:
    """Parses a command's output as it arrives, and removes color codes and the lines that we caused."""

    def __init__(self, argv: Argv, hidden_text: str) -> None:
        self.go = GoOutputReader(is_verbose=os.path.basename(argv[0]) == "go")
        self.cargo, self.summaries = CargoOutputReader(), SummaryReader()
        self.requests_no_tests = bool(_NO_TESTS_REQUESTED.search(" ".join(argv)))
        self.has_pytest_xml = False
        self._keeps_progress = "-v" in argv
        self._hidden_text = hidden_text
        self._partial_line = b""

    def filter_chunk(self, chunk: bytes) -> bytes:
        *lines, rest = _ANSI_COLOR.sub(b"", self._partial_line + chunk).split(b"\n")
        data = b"".join(line + b"\n" for line in lines if len(line) > MAX_LINE_BYTES or self._read_line(line))
        if chunk and len(rest) <= MAX_LINE_BYTES:
            self._partial_line = rest
            return data
        self._partial_line = b""
        return data + rest

    def _read_line(self, data: bytes) -> bool:
        line = data.decode(errors="replace").rstrip()
        self.cargo.read_line(line)
        self.summaries.read_line(line)
        if line.startswith(("go test ", "cargo bench")):  # make echoes its commands
            self.requests_no_tests |= bool(_NO_TESTS_REQUESTED.search(line))
        self.has_pytest_xml |= "generated xml file: " in line
        return (self.go.read_line(line) or self._keeps_progress) and self._hidden_text not in line


@cache
def _load_hooks() -> dict[str, bytes]:
    files = (Path(__file__).parent / "hooks").iterdir()
    hooks = {file.name: file.read_bytes() for file in files if file.suffix in (".py", ".cjs")}
    # coverage.py would otherwise list this file in the user's report.
    hooks["sitecustomize.py"] = b"exec(compile(%r, '<localcrew>', 'exec'))" % hooks["sitecustomize.py"]
    return hooks


def _build_variables(base: dict[str, str], mount: Path, exhaustive: bool) -> dict[str, str]:
    # Takes effect only where a wrapper resets PYTHONPATH; the hook removes it. The log marks the start.
    pytest_fallback = shlex.join([f"--junitxml={mount}/pytest.xml", "-o", f"log_file={mount}/pytest.log"])
    return {
        "LOCALCREW_TEST_RESULTS": str(mount),
        "LOCALCREW_TEST_EXHAUSTIVE": "1" if exhaustive else "",
        "LOCALCREW_PYTEST_FALLBACK": pytest_fallback,
        "PYTEST_ADDOPTS": f"{pytest_fallback} {base.get('PYTEST_ADDOPTS', '')}",
        "PYTHONPATH": os.pathsep.join(filter(None, (str(mount), base.get("PYTHONPATH")))),
        "NODE_OPTIONS": f'--require "{mount}/localcrew_node.cjs" {base.get("NODE_OPTIONS", "")}'.rstrip(),
        "GOFLAGS": f"{base.get('GOFLAGS', '')} -test.v".lstrip(),  # unlike -v, only `go test` reads it
    }


def _read_junit(root: Path, path: str) -> TestReport | None:
    data = read_sandbox_file(root, path, MAX_REPORT_BYTES)
    return parse_junit(data) if data else None


def _find_junit_files(sandbox: Sandbox, argv: Argv, started_ns: int) -> Iterator[str]:
    """Yield the XML files that the command wrote, if it names them or they have a conventional path."""
    command = " ".join(argv)
    for parent, directories, names in os.walk(sandbox.written_root):
        directories[:] = sorted(set(directories) - _NON_REPORT_DIRECTORIES)
        for name in sorted(name for name in names if name.endswith(".xml")):
            path = os.path.relpath(f"{parent}/{name}", sandbox.written_root)
            is_report = name in command or _JUNIT_PATH.search(path)
            if is_report and os.lstat(f"{parent}/{name}").st_mtime_ns >= started_ns:
                yield path
