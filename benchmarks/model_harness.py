"""Shared by the real-model benchmarks: option parsing, and running `crew` in a separate CREW_HOME."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.cli_harness import CREW
from tests.support.git_repository import write_files


def parse_options(description, kinds=(), **integer_defaults):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ollama", required=True, metavar="URL")
    parser.add_argument("--model", required=True, metavar="NAME")
    if kinds:
        parser.add_argument("--kinds", nargs="+", choices=list(kinds), default=list(kinds))
    for name, default in ({"window": 4096, "slots": 4} | integer_defaults).items():
        parser.add_argument(
            f"--{name.replace('_', '-')}", type=int, default=default, help=f"default {default}"
        )
    options = parser.parse_args()
    if too_low := [name for name, value in vars(options).items() if isinstance(value, int) and value < 1]:
        parser.error(f"{too_low[0]} must be at least 1")
    return options


def make_engine(options, **overrides):
    endpoint = f"{options.ollama.rstrip('/')}/api/chat"
    limits = {"num_ctx": options.window, "slots": options.slots}
    return {"endpoint": endpoint, "model": options.model} | limits | overrides


@dataclass(frozen=True)
class BenchmarkHarness:
    root: Path

    def create_workspace(self, name, files):
        write_files(self.root / name, files)
        return self.root / name

    def run_crew(self, workspace, *args):
        """Run `crew` in `workspace`. Exit code 1 is a countable result; any other failure aborts."""
        command = [CREW, "--config", self.root / "config.json", *args]
        result = subprocess.run(
            command, cwd=workspace, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        (self.root / f"{workspace.name}.txt").write_text(result.stdout, encoding="utf-8")
        if result.returncode not in (0, 1):
            sys.exit(result.stdout)
        return result


@contextmanager
def open_harness(engine, **sections):
    """Yield a BenchmarkHarness with running workers. `sections` are added to its config."""
    harness = BenchmarkHarness(Path(tempfile.mkdtemp(prefix="crew-bench-")))
    config = {"intern": engine, "manager": engine, "skills": {"auto_propose": False}} | sections
    (harness.root / "config.json").write_text(json.dumps(config))
    for name in [name for name in os.environ if name.startswith("CREW_")]:
        del os.environ[name]
    os.environ["CREW_HOME"] = str(harness.root / "home")
    os.environ["PATH"] = f"{CREW.parent}{os.pathsep}{os.environ['PATH']}"
    print(f"Workspaces, logs and each command's output are kept in {harness.root}\n", flush=True)
    try:
        harness.run_crew(harness.root, "health")
        yield harness
    finally:
        subprocess.run([CREW, "down"], cwd=harness.root, capture_output=True)


def read_events(workspace, kind):
    log = workspace / ".crew" / "run_log.jsonl"
    events = map(json.loads, log.read_bytes().splitlines() if log.exists() else [])
    return [event for event in events if event["kind"] == kind]


def read_done_keys(workspace):
    steps = json.loads((workspace / ".crew" / "run_state.json").read_text())["steps"]
    return [key for key, outcome in steps.items() if outcome["status"] == "DONE"]


def print_row(row, *, heading):
    if heading:
        print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
    print(f"| {' | '.join(map(str, row.values()))} |", flush=True)
