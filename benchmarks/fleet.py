"""How much of its servers' capacity a run uses: with automatic slots, and with two unequal engines.

The servers are scripted, report no slots, and take 0.75 to 1.25 times a set time for each call. The share
is the busy time of their slots, over all the slot time from the first call's arrival to the last's end.
"""

import argparse
import random
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tests.support.cli_harness import CliHarness, Machine, make_step
from tests.support.scripted_server import ScriptedServer


@dataclass(frozen=True)
class Case:
    servers: tuple[tuple[int, float], ...]  # slots, and seconds a call
    steps: int
    goal: float | None
    auto: bool = False
    kills: bool = False  # the last server, when a third of the steps have been requested


CASES = {
    "auto-1": Case(((1, 0.25),), 50, 0.85, auto=True),
    "auto-4": Case(((4, 0.5),), 140, 0.85, auto=True),
    "auto-32": Case(((32, 1.5),), 1900, 0.85, auto=True),
    "unequal": Case(((8, 0.8), (2, 1.2)), 320, 0.90),
    "kill": Case(((8, 0.8), (2, 1.2)), 100, None, kills=True),
}


@contextmanager
def open_harness(case: Case, steps: int) -> Iterator[tuple[CliHarness, list[ScriptedServer]]]:
    with tempfile.TemporaryDirectory() as root, Machine(root) as machine:
        cli, servers = CliHarness(machine, root), [machine.intern, machine.manager][: len(case.servers)]
        rng = random.Random(0)
        for name, server, (slots, seconds) in zip(("intern", "manager"), servers, case.servers, strict=False):
            server.slots, server.delay = slots, lambda call, mean=seconds: mean * rng.uniform(0.75, 1.25)
            cli.config[name] |= {"slots": "auto" if case.auto else slots}
        if len(servers) > 1:
            cli.config["manager"]["roles"] = ["intern", "manager"]
        cli.write_plan(*(make_step(n, f"out/{n}.txt") for n in range(1, steps + 1)))
        yield cli, servers


def kill_midway(cli: CliHarness, servers: list[ScriptedServer], steps: int) -> None:
    target = servers[-1]

    def stop_if_due(call):
        if sum(len(server.calls) for server in servers) > steps / 3:
            threading.Thread(target=target.stop).start()

    cli.run_before_reply(servers[0], stop_if_due)


def measure_case(name: str, case: Case, scale: float, latency_scale: float) -> bool:
    case = replace(case, servers=tuple((slots, latency_scale * seconds) for slots, seconds in case.servers))
    steps = max(1, round(case.steps * scale))
    with open_harness(case, steps) as (cli, servers):
        if case.kills:
            kill_midway(cli, servers, steps)
        with cli.start_crew("run", "--no-audit", "--keep-going") as run:
            run.communicate()
        done = list(cli.read_statuses().values()).count("DONE")
        calls = [call for server in servers for call in server.calls]
        span = max(call.ended for call in calls) - min(call.arrived for call in calls)
        result = f"{name:8} {done} of {steps} steps in {span:.1f} s"
        if case.goal is None:
            interrupted = sum(bool(call["fault"]) for call in cli.read_events("model_called"))
            print(f"{result}; {interrupted} calls were interrupted by the kill")
            return done == steps and interrupted > 0
    # Each slot is weighted by its calls per second.
    busy_time = capacity = 0.0
    for server, (slots, seconds) in zip(servers, case.servers, strict=True):
        busy_time += sum(call.ended - call.started for call in server.calls if call.started) / seconds
        capacity += slots * span / seconds
    peaks = " and ".join(str(server.peak) for server in servers)
    print(
        f"{result}; {busy_time / capacity:.2f} of the limit (goal {case.goal:.2f}); at most {peaks} at once"
    )
    return done == steps and busy_time / capacity >= case.goal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; all by default")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of steps")
    parser.add_argument("--stretch", type=float, default=1, help="multiplies the time of a call")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    names = options.cases or CASES
    results = [measure_case(name, CASES[name], options.scale, options.stretch) for name in names]
    raise SystemExit(not all(results))


if __name__ == "__main__":
    main()
