"""Named background processes, with pid files under CREW_HOME so that any later command can find them."""

import os
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from crew.atomic import write_atomically
from crew.home import ensure_home_directory, get_crew_home
from crew.polling import wait_until

LOG_LIMIT_BYTES = 5_000_000
GRACE_SECONDS = 3.0

# Only the handle that started a child can reap it without a warning.
_children: list[subprocess.Popen[bytes]] = []


def build_module_command(module: str, *args: str) -> list[str]:
    return [sys.executable, "-P", "-m", module, *args]  # -P: never import from the current directory


def start_process(
    name: str, argv: Sequence[str | Path], *, env: Mapping[str, str] | None = None
) -> psutil.Process:
    """Start a process that outlives this one. `env` is its whole environment; None inherits ours."""
    log = get_log_path(name)
    if log.exists() and log.stat().st_size > LOG_LIMIT_BYTES:
        log.replace(log.with_suffix(".log.old"))
    with log.open("ab") as output:
        child = subprocess.Popen(
            argv,
            cwd=get_crew_home(),
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    process = psutil.Process(child.pid)
    _children.append(child)
    try:
        record = f"{child.pid} {process.create_time()} {psutil.boot_time()}"
        write_atomically(_get_pid_path(name), record.encode())
    except OSError:  # without a pid file it would be started repeatedly
        child.kill()
        raise
    return process


def find_process(name: str) -> psutil.Process | None:
    """Return the live process `name`, or None if it has exited or its pid has been reused."""
    _reap_children()
    try:
        pid, created, booted = _get_pid_path(name).read_text().split()
        process = psutil.Process(int(pid))
        shift = process.create_time() - float(created)
        # Linux computes create times from the boot time, which moves when the clock is set.
        clock_shift = psutil.boot_time() - float(booted)
        is_same = abs(shift) < 0.001 or abs(shift - clock_shift) < 0.001
    except (FileNotFoundError, ValueError, psutil.Error):
        return None
    return process if is_same and _is_alive(process) else None


def list_process_names() -> list[str]:
    return sorted(file.stem for file in ensure_home_directory("run").glob("*.pid") if find_process(file.stem))


def stop_processes(*names: str) -> None:
    terminate_trees(filter(None, map(find_process, names)))


def terminate_trees(parents: Iterable[psutil.Process]) -> None:
    """Send SIGTERM to `parents` and their descendants, then SIGKILL after `GRACE_SECONDS`."""
    tree: list[psutil.Process] = []
    for process in parents:
        with suppress(psutil.NoSuchProcess):
            tree += [process, *process.children(recursive=True)]
    # A supervisor may stop its own ancestors.
    tree = [member for member in tree if member.pid != os.getpid()]
    for send_signal in (psutil.Process.terminate, psutil.Process.kill):
        for member in tree:
            with suppress(psutil.NoSuchProcess):
                send_signal(member)
        wait_until(lambda: not any(map(_is_alive, tree)), GRACE_SECONDS)
    _reap_children()


def get_log_path(name: str) -> Path:
    return ensure_home_directory("logs") / f"{name}.log"


def _get_pid_path(name: str) -> Path:
    return ensure_home_directory("run") / f"{name}.pid"


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _reap_children() -> None:
    for child in list(_children):
        if child.poll() is not None:
            with suppress(ValueError):
                _children.remove(child)
