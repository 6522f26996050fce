"""Writes one process's test results, in the format that `crew.evidence.hook_output` reads."""

from __future__ import annotations

import json
import os
import time

_VARIABLE = "LOCALCREW_TEST_RESULTS"
_DIRECTORY = os.environ.get(_VARIABLE, "")
_FILE = os.path.join(_DIRECTORY, f"{time.time_ns()}-{os.getpid()}.jsonl")
IS_EXHAUSTIVE = bool(os.environ.get("LOCALCREW_TEST_EXHAUSTIVE"))
# Bound at import, since a test may mock them.
_open, _write, _close, _dumps = os.open, os.write, os.close, json.dumps
_is_running = False


def can_start_run() -> bool:
    """Return False inside a test: the results of a runner that a test starts are that test's data."""
    return _VARIABLE in os.environ and not _is_running


def start_run() -> None:
    global _is_running
    _is_running = True
    del os.environ[_VARIABLE]
    write_record("start")


def end_run(is_complete: bool) -> None:
    global _is_running
    _is_running = False
    os.environ[_VARIABLE] = _DIRECTORY
    if is_complete:
        write_record("end")


def write_record(record: object) -> None:
    descriptor = _open(_FILE, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    _write(descriptor, f"{_dumps(record)}\n".encode())
    _close(descriptor)
