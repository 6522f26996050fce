"""`python -m benchmarks.chaos`: one plan run undisturbed, then through `kill -9` of Redis and the workers.

The seed fixes the plan, the processes to kill and the kill times. Exit 1 if a guarantee is violated.
"""

import argparse
import hashlib
import random
import re
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from crew.history.event_log import LogReader, get_log_path
from tests.support.cli_harness import CliHarness, Machine, get_target, make_step
from tests.support.polling import wait_until
from tests.support.scripted_server import format_files, format_verdict

GOAL_SECONDS = 10
SLOTS = 2
KILL_TARGETS = ("redis", "reconciler", "workspace", "executor", "auditor")
# Each comes from a different process through Redis, so together they show that all are working.
PROGRESS_SIGNALS = {"step_started", "executor", "auditor", "steps_ended"}


@dataclass
class Kill:
    service: str
    at: float
    done: int  # steps finished before the kill
    stall_seconds: float = 0  # until every one of PROGRESS_SIGNALS was seen again


@dataclass
class Trial:
    """A run of the seeded plan. Replies depend only on the prompt, so repeated calls are identical."""

    cli: CliHarness
    steps: int
    seed: int
    call_seconds: float
    kills: list = field(default_factory=list)
    events: list = field(default_factory=list)
    arrivals: dict = field(default_factory=lambda: defaultdict(list))  # (role, prompt) -> times
    failing_texts: dict = field(default_factory=dict)  # target -> the text of its failing attempts
    done: int = 0

    def run(self, kills):
        self._write_plan()
        cli, rng, started = self.cli, random.Random(self.seed), time.time()
        for server in (cli.intern, cli.manager):
            server.delay, server.reply = self._record_arrival, self._generate_reply
        self._log = LogReader(get_log_path(cli.workspace))
        services = [KILL_TARGETS[n % len(KILL_TARGETS)] for n in range(kills)]
        rng.shuffle(services)
        with (
            (cli.root / "output.txt").open("w") as output,
            cli.start_crew("run", stdout=output) as self._command,
        ):
            try:
                for n, service in enumerate(services):
                    # The last third of the plan is reserved for delayed kills.
                    self._follow_log(lambda n=n: self.done > n * self.steps * 2 / 3 / kills)
                    time.sleep(rng.uniform(0, 2 * self.call_seconds))
                    if self._command.poll() is None:
                        self._kill_service(service)
                self._follow_log(lambda: False)
            finally:
                self._command.kill()
        self.exit_code, self.seconds = self._command.returncode, time.time() - started
        return self

    def read_outputs(self):
        return {file.name: file.read_bytes() for file in (self.cli.workspace / "out").iterdir()}

    def count_committed_calls(self):
        calls = (event for event in self.events if event.kind == "model_called")
        return Counter((call.step, call.role) for call in calls)

    def count_repeats(self):
        """Count repeated calls by the index of the kill of their worker, or under None if there was none."""
        counts = Counter()
        for (role, _), times in self.arrivals.items():
            for first, second in pairwise(times):
                # A request may reach the server just after its sender is killed.
                candidates = (
                    n
                    for n, kill in enumerate(self.kills)
                    if kill.service == role and first - 1 < kill.at < second
                )
                cause = min(((abs(self.kills[n].at - first), n) for n in candidates), default=(0, None))
                counts[cause[1]] += 1  # the nearest: a later kill may come before the call is repeated
        return counts

    def get_longest_delay(self):
        """Return the longest time from a kill to the next event of a step that was active."""
        times = defaultdict(list)
        for event in self.events:
            for key in getattr(event, "outcomes", None) or [getattr(event, "step", "")]:
                times[key].append(event.at)
        times.pop("", None)
        gaps = [gap for entry in times.values() for gap in pairwise(sorted(entry))]
        return max(
            (end - kill.at for kill in self.kills for start, end in gaps if start < kill.at < end), default=0
        )

    def _write_plan(self):
        rng, steps = random.Random(self.seed), []
        for n in range(1, self.steps + 1):
            target, fields = f"out/{n}.txt", {}
            if n > 1 and rng.random() < 0.4:
                fields["context_files"] = [f"out/{rng.randrange(1, n)}.txt"]
            if n > 1 and rng.random() < 0.1:
                fields["depends_on"] = [rng.randrange(1, n)]
            if rng.random() < 0.3:
                self.cli.write_file(target, f"the original {n}\n")
            # "no" fails the check, and "ok" the audit.
            self.failing_texts[target] = rng.choices([(), ("no",), ("ok",), ("no", "ok")], [80, 10, 6, 4])[0]
            steps.append(make_step(n, target, **fields))
        self.cli.write_plan(*steps)
        self.cli.config["checks"] = {"parallel": SLOTS}

    def _record_arrival(self, call):
        self.arrivals["auditor" if call.is_audit else "executor", call.prompt].append(time.time())
        return self.call_seconds

    def _generate_reply(self, call):
        attempts = [int(number) for number in re.findall(r"draft#(\d)", call.prompt)]
        if call.is_audit:
            return format_verdict("fail", "It is unfinished.") if attempts else format_verdict()
        target, attempt = get_target(call), max(attempts, default=-1) + 1
        if attempt < len(self.failing_texts[target]):
            return format_files({target: f"{self.failing_texts[target][attempt]} draft#{attempt}\n"})
        # A step that ran too early, or twice, would have seen other texts and so write another file.
        inputs = sorted(set(re.findall(r"ok#\w+|the original \d+", call.prompt)))
        return format_files(
            {target: f"ok#{hashlib.sha256(repr((target, inputs)).encode()).hexdigest()[:16]}\n"}
        )

    def _kill_service(self, service):
        ports = {"executor": self.cli.intern.port, "auditor": self.cli.manager.port}
        wait_until(lambda: self.cli.machine.find_process(ports.get(service, service))).kill()
        self.kills.append(kill := Kill(service, time.time(), self.done))
        first = len(self.events)
        self._follow_log(lambda: {_get_signal(e, kill.at) for e in self.events[first:]} >= PROGRESS_SIGNALS)
        kill.stall_seconds = time.time() - kill.at

    def _follow_log(self, condition):
        """Read the event log until `condition` is true or the run ends."""

        def read_new_events(count):
            has_ended = self._command.poll() is not None
            for event in self._log:
                self.events.append(event)
                self.done += event.kind == "steps_ended"
            return has_ended or len(self.events) > count

        while not condition():
            has_ended = self._command.poll() is not None
            wait_until(lambda count=len(self.events): read_new_events(count))  # noqa: B008
            if has_ended:
                return


def _get_signal(event, since):
    if event.kind == "model_called":
        return event.role if event.at - event.seconds > since else None
    return event.kind if event.at > since else None


def count_violations(baseline, disrupted):
    """Return the number of violations of each guarantee. All must be zero."""
    actual, expected = disrupted.read_outputs(), baseline.read_outputs()
    calls, expected_calls = disrupted.count_committed_calls(), baseline.count_committed_calls()
    repeats = disrupted.count_repeats()
    return {
        "runs that did not exit 0": bool(baseline.exit_code) + bool(disrupted.exit_code),
        "steps lost": disrupted.steps - list(disrupted.cli.read_statuses().values()).count("DONE"),
        "steps settled twice": max(disrupted.done - disrupted.steps, 0),
        "files that differ from the undisturbed run's": sum(
            actual.get(n) != expected.get(n) for n in {*actual, *expected}
        ),
        "committed calls beyond the undisturbed run's": (calls - expected_calls).total(),
        "committed calls missing from the log": (expected_calls - calls).total(),
        "calls repeated with no kill of their worker": repeats.pop(None, 0),
        "kills that cost more calls than there are slots": sum(count > SLOTS for count in repeats.values()),
    }


def run_trials(root, steps, kills, seed, call_seconds):
    with Machine(root, slots=SLOTS) as machine:
        baseline = Trial(CliHarness(machine, Path(root) / "calm"), steps, seed, 0).run(0)
        return baseline, Trial(CliHarness(machine, Path(root) / "storm"), steps, seed, call_seconds).run(
            kills
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--call-seconds", type=float, default=0.08, help="model latency in the run with kills"
    )
    parser.add_argument("--keep", metavar="DIR", help="work in this new directory, and keep the logs there")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="chaos-") as scratch:
        root = args.keep or scratch
        baseline, disrupted = run_trials(root, args.steps, args.kills, args.seed, args.call_seconds)
        violations = count_violations(baseline, disrupted)
    violations["kills skipped because the run had ended"] = args.kills - len(disrupted.kills)
    violations[f"kills that stopped work for over {GOAL_SECONDS} s"] = sum(
        k.stall_seconds > GOAL_SECONDS for k in disrupted.kills
    )
    print(f"{args.steps} steps, {baseline.count_committed_calls().total()} model calls, seed {args.seed}")
    print(f"baseline: {baseline.seconds:.1f} s; {len(disrupted.kills)} kills: {disrupted.seconds:.1f} s")
    print(f"steps done at the last kill: {max((kill.done for kill in disrupted.kills), default=0)}")
    print(f"calls in flight at a kill, and repeated: {disrupted.count_repeats().total()}")
    for service in KILL_TARGETS:
        if stalls := [kill.stall_seconds for kill in disrupted.kills if kill.service == service]:
            median, longest = statistics.median(stalls), max(stalls)
            print(f"{service:>10}: {len(stalls)} kills; resumed in {median:.1f} s, at worst {longest:.1f} s")
    print(f"longest delay of one step after a kill: {disrupted.get_longest_delay():.1f} s")
    for name, count in violations.items():
        print(f"{name}: {count}")
    return int(any(violations.values()))


if __name__ == "__main__":
    sys.exit(main())
