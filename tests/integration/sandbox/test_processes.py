"""Termination of a check's processes, and capture of its output."""

import itertools
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from crew.abort import AbortedError, AbortSignal
from crew.environment import capture_environment
from crew.plan.step import Check
from crew.polling import wait_until
from crew.sandbox import process
from crew.sandbox.scratch import _create_locked_root
from crew.settings.schema import Settings
from crew.step.checks.command import CheckContext


def run_check(harness, check, sandbox):
    context = CheckContext(harness.workspace, Settings(), capture_environment(Settings()), AbortSignal(), "")
    return context.run_check(check, sandbox).result


class ProcessTree:
    """A command whose grandchild leaves its session, as a daemon does."""

    def __init__(self, parent_then="time.sleep(90)"):
        self.mark = uuid.uuid4().hex
        code = f"""
import os, time
if os.fork() == 0:
    os.setsid()
    os.fork() or os.execlp('sh', 'sh', '-c', 'touch up; sleep 90; :', '{self.mark[:8]}' '{self.mark[8:]}')
    os._exit(0)
while not os.path.exists('up'):
    time.sleep(0.01)
print('started', flush=True)
{parent_then}
"""
        self.argv = ["python3", "-c", code]

    def list_live_processes(self):
        return any(self.mark in (other.info["cmdline"] or []) for other in psutil.process_iter(["cmdline"]))


def test_timeout_kills_descendants(harness):
    tree = ProcessTree()
    result = harness.run(*tree.argv, timeout=2)
    assert (result.exit_code, result.output) == (None, "started\n")
    assert wait_until(lambda: not tree.list_live_processes(), timeout_seconds=30)


def test_exit_kills_descendants(harness):
    tree = ProcessTree(parent_then="")
    assert harness.run(*tree.argv).exit_code == 0
    assert wait_until(lambda: not tree.list_live_processes(), timeout_seconds=30)


def test_abort_kills_descendants(harness):
    tree, abort = ProcessTree(), AbortSignal()
    with harness.open_sandbox() as sandbox, ThreadPoolExecutor() as pool:
        running = pool.submit(sandbox.run, tree.argv, timeout=90, abort=abort)
        assert wait_until(tree.list_live_processes, timeout_seconds=30)
        abort.trigger()
        with pytest.raises(AbortedError):
            running.result(30)
    assert wait_until(lambda: not tree.list_live_processes(), timeout_seconds=30)


def test_worker_death_kills_checks(harness):
    tree = ProcessTree()
    code = f"""
from pathlib import Path
from crew.abort import AbortSignal
from crew.settings.schema import Checks, Settings
from crew.environment import capture_environment
import crew.sandbox as package
if {harness.kind != "overlay"}:
    package.find_overlay_program = lambda directory: None
checks = Checks(sandbox={harness.kind != "none"})
environment = capture_environment(Settings())
with package.open_sandbox(Path({str(harness.workspace)!r}), (), checks, environment) as sandbox:
    sandbox.run({tree.argv!r}, timeout=90, abort=AbortSignal())
"""
    with subprocess.Popen([sys.executable, "-c", code]) as worker:
        assert wait_until(tree.list_live_processes, timeout_seconds=30)
        worker.kill()
    assert wait_until(lambda: not tree.list_live_processes(), timeout_seconds=30)


def test_suspension_does_not_count_against_the_timeout(harness, monkeypatch):
    clock = itertools.count(step=3600)  # every reading follows an hour of suspension
    monkeypatch.setattr(process, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    assert harness.run("sh", "-c", "echo 1; sleep 0.1; echo 2", timeout=60).exit_code == 0


def test_only_scratch_of_dead_worker_is_removed(tmp_path):
    live = _create_locked_root(tmp_path)
    dead = tmp_path / "localcrew-views-dead"
    (dead / "locked").mkdir(parents=True, mode=0)
    _create_locked_root(tmp_path)
    assert live.exists()
    assert not dead.exists()


def test_output_keeps_head_and_tail(harness):
    output = harness.get_output(
        "import sys; sys.stdout.buffer.write(b'head' + b'\\xff.' * 3_000_000 + b'tail')"
    )
    assert (output[:4], output[-4:]) == ("head", "tail")
    assert "bytes left out" in output
    assert len(output) < 17_000


def test_stdin_is_empty_and_stderr_is_captured(harness):
    result = harness.run("sh", "-c", "cat; echo out; echo err >&2; yes | head -1; exit 3")
    assert (result.exit_code, result.output) == (3, "out\nerr\ny\n")


@pytest.mark.parametrize(
    ("argv", "passed"),
    [
        (("grep", "absent", "file"), True),
        (("grep", "text", "file"), False),
        (("grep", "text", "no-such-file"), False),
        (("no-such-program",), False),
        (("sh", "-c", "kill -HUP $$"), False),
    ],
)
def test_expected_failure_passes_only_on_exit_1(harness, argv, passed):
    harness.write_file("file", "text")
    with harness.open_sandbox() as sandbox:
        result = run_check(harness, Check(argv, "it", expect_fail=True), sandbox)
    assert result.passed is passed


def test_check_timeout_overrides_the_default(harness):
    with harness.open_sandbox() as sandbox:
        result = run_check(harness, Check(("sleep", "90"), "it", timeout=0.1), sandbox)
    assert (result.passed, result.exit_code) == (False, None)
