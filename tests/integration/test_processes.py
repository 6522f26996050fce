import sys

import psutil

from crew import processes
from crew.home import ensure_home_directory
from crew.polling import wait_until

IGNORE_SIGTERM = """
import signal, subprocess, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(subprocess.Popen(["sleep", "60"]).pid, flush=True)
time.sleep(60)
"""


def test_stop_kills_process_that_ignores_sigterm_and_its_child(monkeypatch):
    monkeypatch.setattr(processes, "GRACE_SECONDS", 0.3)
    started = processes.start_process("gpu.10.0.0.1-80", [sys.executable, "-c", IGNORE_SIGTERM])
    wait_until(processes.get_log_path("gpu.10.0.0.1-80").read_text)
    child = psutil.Process(int(processes.get_log_path("gpu.10.0.0.1-80").read_text()))
    assert processes.list_process_names() == ["gpu.10.0.0.1-80"]
    assert processes.find_process("gpu.10.0.0.1-80") == started
    processes.stop_processes("gpu.10.0.0.1-80", "never-started")
    wait_until(lambda: not processes._is_alive(child) and not processes.list_process_names())


def test_exited_process_is_reaped():
    started = processes.start_process("brief", ["true"])
    wait_until(lambda: not processes.find_process("brief") and not started.is_running())
    assert processes.list_process_names() == []


def test_reused_pid_is_ignored():
    other = processes.start_process("other", ["sleep", "60"])
    (ensure_home_directory("run") / "old.pid").write_text(
        f"{other.pid} {other.create_time() - 50} {psutil.boot_time()}"
    )
    processes.stop_processes("old")
    assert processes.list_process_names() == ["other"]
    processes.stop_processes("other")


def test_log_rotates_at_size_limit(monkeypatch):
    monkeypatch.setattr(processes, "LOG_LIMIT_BYTES", 5)
    logs = []
    for word in ("one", "two", "three"):
        processes.start_process("echo", ["echo", word])
        wait_until(lambda: not processes.find_process("echo"))
        logs.append(processes.get_log_path("echo").read_text())
    assert logs == ["one\n", "one\ntwo\n", "three\n"]
