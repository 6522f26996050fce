import os
import pty
import re
import select
import signal
import threading
from contextlib import contextmanager, suppress

from tests.support.cli_harness import get_target, make_step
from tests.support.polling import wait_until

SHOW_CURSOR, HIDE_CURSOR = "\x1b[?25h", "\x1b[?25l"


@contextmanager
def start_in_terminal(cli, *args):
    """Start `crew` on a pseudo-terminal. Yield the process and a function that returns all its output."""
    master_fd, slave_fd = pty.openpty()
    cli.env |= {"TERM": "xterm", "COLUMNS": "80"}
    process, output = cli.start_crew(*args, stdin=slave_fd, stdout=slave_fd), bytearray()
    os.close(slave_fd)

    def read_output():
        with suppress(OSError):  # the other end has closed
            while select.select([master_fd], [], [], 0)[0] and (data := os.read(master_fd, 65536)):
                output.extend(data)
        return output.decode(errors="replace")

    try:
        yield process, read_output
    finally:
        process.kill()
        process.wait()
        os.close(master_fd)


def test_progress_line_counts_selected_steps_and_sigint_cancels(cli):
    cli.write_plan(
        make_step(1, "a.txt", title="[/red] \x1b]0;x\x07"), make_step(2, "slow.txt"), make_step(3, "c.txt")
    )
    release = threading.Event()
    cli.run_before_reply(cli.intern, lambda call: get_target(call) == "slow.txt" and release.wait(100))
    try:
        with start_in_terminal(cli, "run", "--step", "1", "--step", "2") as (process, read_output):
            wait_until(lambda: "1/2 done, 1 running" in read_output())
            assert read_output().rfind(SHOW_CURSOR) > read_output().rfind(HIDE_CURSOR)
            process.send_signal(signal.SIGINT)
            wait_until(lambda: read_output() and process.poll() is not None)
            output = read_output()
    finally:
        release.set()
    assert process.returncode == 130
    assert r"step 1: DONE [/red] \x1b]0;x\x07" in output
    assert re.search(r"Cancelling….*Run cancelled: 1 of 3 steps done.*crew run --resume", output, re.S)
    assert "Traceback" not in output
