"""Measures the SQLite log index's cost per event, and the console's speed on a long log.

python -m benchmarks.console [STEPS]
"""

import sys
import tempfile
import time
from pathlib import Path

from crew.console.replay import ReplayConsole
from crew.history.event_log import append_events, get_log_path
from crew.history.log_index import LogIndex
from crew.workspace.state_directory import ensure_state_directory
from tests.support.console_driver import run_console, wait_until_async
from tests.support.run_factory import create_run

RECORDED_STEPS, MOVES = 500, 100


def time_log_index(workspace, stream):
    """Write each event of `stream` separately, which is the worst case."""
    ensure_state_directory(workspace)
    database, log_seconds, index_seconds = LogIndex(get_log_path(workspace)), 0.0, 0.0
    for event in stream:
        started = time.perf_counter()
        length = append_events(workspace, [event])
        logged = time.perf_counter()
        database.index_new_lines(length)
        index_seconds += time.perf_counter() - logged
        log_seconds += logged - started
    database.index_remaining()
    scale = 1e3 / len(stream)
    print(f"an event: {log_seconds * scale:.2f} ms to JSONL, {index_seconds * scale:.2f} ms to SQLite")


def time_console(workspace):
    started, app = time.perf_counter(), ReplayConsole(workspace, "", 1e9)

    async def run_script(pilot):
        await wait_until_async(lambda: app.get_mode() == "END")
        megabytes = get_log_path(workspace).stat().st_size / 1e6
        print(f"reading {megabytes:.0f} MB: {time.perf_counter() - started:.1f} s")
        move_started = time.perf_counter()
        for _ in range(MOVES):
            app.step_list.action_move(-1)
            app.on_step_list_moved()
        print(f"next step's page: {(time.perf_counter() - move_started) / MOVES * 1e3:.1f} ms")

    run_console(app, run_script)


if __name__ == "__main__":
    steps = int(sys.argv[1]) if sys.argv[1:] else 5000
    with tempfile.TemporaryDirectory() as replay_root, tempfile.TemporaryDirectory() as index_root:
        stream = create_run(Path(replay_root), steps, text="A line of a prompt or of a reply.\n" * 60)
        time_log_index(Path(index_root), stream[: 6 * RECORDED_STEPS])
        time_console(Path(replay_root))
