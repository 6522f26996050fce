"""`python -m benchmarks.soak`: many runs in a row on one stack, and then a short run behind a long one.

Exit 1 if memory or open files keep growing.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import redis

from tests.support.cli_harness import CliHarness, Machine, make_step
from tests.support.polling import wait_until

MEGABYTE = 2**20
# The allowed growth from the middle third of the runs to the last. The first third is warm-up.
TOLERANCES = {"MB": 2, "files": 8, "kB": 256}


def read_gauges(machine):
    gauges = {}
    for name, process in sorted(machine.get_processes().items()):
        gauges[name, "MB"] = process.memory_info().rss / MEGABYTE
        gauges[name, "files"] = process.num_fds()
    sockets = machine.get_processes()["redis"].net_connections("unix")
    with redis.Redis(unix_socket_path=next(entry.laddr for entry in sockets if entry.laddr)) as server:
        # Client buffers fluctuate, so only stored keys are counted.
        gauges["redis data", "kB"] = sum(server.memory_usage(key) or 0 for key in server.scan_iter()) / 1024
    return gauges


def measure_growth(machine, root, runs, steps):
    """Return whether resource use is stable. Each run has a new workspace and a retry; every fifth fails."""
    readings = []
    for number in range(runs):
        cli = CliHarness(machine, root / str(number))
        cli.write_plan(*(make_step(n, f"{n}.txt") for n in range(steps)))
        should_fail = number % 5 == 4
        cli.replies["0.txt"] = ["no\n"] if should_fail else ["no\n", "ok\n"]
        cli.run_crew("run", "--keep-going", exit_code=int(should_fail))
        readings.append(read_gauges(machine))
    third, is_stable = max(runs // 3, 1), True
    print(f"{runs} runs of {steps} steps; medians of the first, middle and last third")
    for name, unit in readings[-1]:
        parts = readings[:third], readings[-2 * third : -third], readings[-third:]
        first, middle, last = (
            statistics.median(entry.get((name, unit), 0) for entry in part) for part in parts
        )
        is_growing = last - middle > TOLERANCES[unit]
        is_stable &= not is_growing
        print(f"{name:>24} {first:7.1f} {middle:7.1f} {last:7.1f} {unit}{'  GROWS' if is_growing else ''}")
    return is_stable


def measure_fairness(machine, root, steps, call_seconds):
    alone, behind, long_cli = (CliHarness(machine, root / name) for name in ("alone", "behind", "long"))
    machine.intern.delay = machine.manager.delay = call_seconds
    long_cli.write_plan(*(make_step(n, f"long{n}.txt") for n in range(steps)))

    def time_short_run(cli):
        cli.write_plan(*(make_step(n, f"{n}.txt") for n in range(5)))
        started = time.monotonic()
        cli.run_crew("run")
        return time.monotonic() - started

    print(f"5 steps alone: {time_short_run(alone):.1f} s")
    long_cli.run_crew("submit-plan")
    wait_until(lambda: long_cli.has_path("long0.txt"))
    elapsed, done = time_short_run(behind), list(long_cli.read_statuses().values()).count("DONE")
    print(f"5 steps behind {steps} in another workspace: {elapsed:.1f} s, by when {done} of those were done")
    long_cli.run_crew("cancel")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--steps", type=int, default=10, help="steps in each run")
    parser.add_argument("--long", type=int, default=1000, help="the steps of the long run")
    parser.add_argument("--call-seconds", type=float, default=0.2, help="model latency in the long run")
    args = parser.parse_args()
    if args.runs < 3:
        parser.error("--runs must be at least 3")
    with tempfile.TemporaryDirectory(prefix="soak-") as root, Machine(root) as machine:
        is_stable = measure_growth(machine, Path(root), args.runs, args.steps)
        measure_fairness(machine, Path(root), args.long, args.call_seconds)
    return int(not is_stable)


if __name__ == "__main__":
    sys.exit(main())
