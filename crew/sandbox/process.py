"""Runs a sandbox's launcher until it exits, times out or is aborted. Keeps its output's head and tail."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from crew.abort import AbortSignal
from crew.cpu_affinity import use_all_cores

HEAD_BYTES = 4_000
TAIL_BYTES = 12_000
NOT_STARTED = 127
_GRACE_SECONDS = 5
_POLL_SECONDS = 0.5
# Maps each chunk of output to the bytes to keep. The last call passes b"".
OutputFilter = Callable[[bytes], bytes]


@dataclass(frozen=True, slots=True)
class Launch:
    argv: Sequence[str]
    variables: Mapping[str, str]
    # The launcher reads `request` from stdin, and stops its command at the next byte or at end of file.
    # Without a request, it is stopped by killing its process group.
    request: bytes | None = None


class _OutputBuffer:
    def __init__(self, output_filter: OutputFilter | None) -> None:
        self._filter = output_filter or bytes
        self._kept = bytearray()
        self._dropped = 0

    def add_chunk(self, chunk: bytes) -> None:
        self._kept += self._filter(chunk)
        excess = max(0, len(self._kept) - HEAD_BYTES - TAIL_BYTES)
        del self._kept[HEAD_BYTES : HEAD_BYTES + excess]
        self._dropped += excess

    def get_text(self) -> str:
        gap = f"\n[... {self._dropped:,} bytes left out ...]\n".encode() if self._dropped else b""
        return (self._kept[:HEAD_BYTES] + gap + self._kept[HEAD_BYTES:]).decode(errors="replace")


def run_launcher(
    launch: Launch, timeout: float, abort: AbortSignal, output_filter: OutputFilter | None = None
) -> tuple[int | None, str]:
    """Run `launch`. Return the exit code (None after `timeout`) and the output."""
    abort.raise_if_triggered()
    output = _OutputBuffer(output_filter)
    with use_all_cores():
        process = subprocess.Popen(
            launch.argv,
            env=launch.variables,
            cwd="/",
            bufsize=0,
            stdin=subprocess.DEVNULL if launch.request is None else subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    with process:
        ended = False
        try:
            if launch.request is not None:
                _write_stdin(process, launch.request)
            with abort.interrupt_with(lambda: _stop_launcher(process)):
                ended = _read_output(process, output, timeout)
        finally:
            if not ended:
                _stop_launcher(process)
                if not _read_output(process, output, _GRACE_SECONDS):
                    process.kill()
    output.add_chunk(b"")
    code = process.returncode if process.returncode >= 0 else 128 - process.returncode
    return (code if ended else None), output.get_text()


def _read_output(process: subprocess.Popen[bytes], output: _OutputBuffer, timeout: float) -> bool:
    """Read until end of file, which the launcher delays until the check exits. Return False on timeout."""
    assert process.stdout is not None
    remaining, previous = timeout, time.monotonic()
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while remaining > 0:
            if selector.select(min(remaining, _POLL_SECONDS)):
                if not (chunk := process.stdout.read(1 << 16)):
                    return True
                output.add_chunk(chunk)
            # An iteration that takes far longer than its poll was suspended, and so was the check.
            now = time.monotonic()
            remaining -= min(now - previous, 2 * _POLL_SECONDS)
            previous = now
    return False


def _write_stdin(process: subprocess.Popen[bytes], message: bytes) -> None:
    assert process.stdin is not None
    with suppress(BrokenPipeError):
        while message:
            message = message[process.stdin.write(message) :]


def _stop_launcher(process: subprocess.Popen[bytes]) -> None:
    if process.stdin:
        _write_stdin(process, b".")
    else:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
