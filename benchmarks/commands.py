"""Times the commands and the MCP tools on plans of several sizes and shapes, with models that take no time.

    python -m benchmarks.commands [--sizes 10 1000] [--shapes wide deep] [--no-mcp] [--json]

A wide plan is one for_each with 5% audited. In a deep one each step reads the last. A diamond is one
step, a for_each that reads its output, and one that waits for all. Times are of the whole command.
Planning is timed only for a plan that is short enough for a model to write.
"""

import argparse
import json
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
from anyio.from_thread import start_blocking_portal
from mcp import ClientSession, StdioServerParameters, stdio_client

from tests.support.cli_harness import CliHarness, Machine, make_step

SHAPES = ("wide", "deep", "diamond")
REPEATS = 3
BLOCKED_SECONDS = 3600
MAX_GENERATED_PLAN_CHARS = 50_000  # characters

Metrics = dict[str, float]
Tool = Callable[..., None]


def create_plan(cli: CliHarness, shape: str, size: int) -> None:
    if shape == "deep":
        reads = [[], *([f"out/{n}.txt"] for n in range(size))]
        cli.write_plan(*(make_step(n, f"out/{n}.txt", context_files=reads[n]) for n in range(size)))
        return
    for n in range(size if shape == "wide" else size - 2):
        cli.write_file(f"in/{n // 100}/{n}.txt", f"Item {n}. " * 100)
    make_item_step = partial(make_step, 2, "out/{{stem}}.txt", for_each="in/**/*.txt", audit=0.05)
    if shape == "wide":
        cli.write_plan(make_item_step(context_files=["{{item}}"]))
    else:
        middle = make_item_step(context_files=["{{item}}", "top.txt"])
        cli.write_plan(make_step(1, "top.txt"), middle, make_step(3, "end.txt", depends_on=[2]))


def time_action(action: Callable[[], object], repeats: int = 1) -> float:
    """Return the median duration of `action`, in seconds."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def time_commands(cli: CliHarness, *commands: str, repeats: int = 1) -> Metrics:
    return {line: time_action(partial(cli.run_crew, *line.split()), repeats) for line in commands}


def time_tools(cli: CliHarness, tool: Tool | None, *names: str) -> Metrics:
    arguments = {name: {} if name == "crew_stats" else {"workspace": str(cli.workspace)} for name in names}
    return (
        {f"MCP {name}": time_action(partial(tool, name, arguments[name])) for name in names} if tool else {}
    )


@contextmanager
def open_mcp_client(cli: CliHarness) -> Iterator[Tool]:
    program, *args = cli.build_command("mcp")
    server = StdioServerParameters(command=program, args=args, env=cli.env, cwd=cli.workspace)
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(stdio_client(server)) as streams,
        portal.wrap_async_context_manager(ClientSession(*streams)) as session,
    ):
        portal.call(session.initialize)

        def call_tool(name: str, arguments: dict[str, str]) -> None:
            result = portal.call(session.call_tool, name, arguments)
            assert not result.is_error, result

        yield call_tool


@contextmanager
def track_peak_memory(machine: Machine, metrics: Metrics) -> Iterator[None]:
    """Add the peak memory of Redis, workers, checks and the command to `metrics`. RSS overcounts."""
    done, peak = threading.Event(), {"rss": 0, "pss": 0}

    def sample_memory() -> None:
        processes, total = {*machine.get_processes().values()}, dict.fromkeys(peak, 0)
        for parent in [*processes, psutil.Process()]:
            with suppress(psutil.Error):
                processes.update(parent.children(recursive=True))
        for process in processes:
            with suppress(psutil.Error):
                if process.cmdline()[-1:] != ["mcp"]:
                    memory = process.memory_full_info()
                    total = {kind: total[kind] + getattr(memory, kind, 0) for kind in total}
        peak.update({kind: max(peak[kind], total[kind]) for kind in peak})

    def sample_until_done() -> None:
        sample_memory()
        while not done.wait(2):
            sample_memory()

    watcher = threading.Thread(target=sample_until_done, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    metrics |= {f"peak {kind.upper()} in the run, MB": size / 1e6 for kind, size in peak.items() if size}


def measure_one_step(cli: CliHarness) -> Metrics:
    cli.write_plan(make_step(1, "a.txt"))
    metrics = {"run, cold": time_action(partial(cli.run_crew, "run"))}
    metrics["run, warm"] = time_action(partial(cli.run_crew, "run", "--fresh"), 5)
    return metrics | time_commands(cli, "--help", "schema", "skills", "health", repeats=REPEATS)


def measure_planning(cli: CliHarness, tool: Tool | None) -> Metrics:
    """Time planning. The manager replies with the existing plan.json, so that file is unchanged."""
    if len(plan := cli.read_file("plan.json")) > MAX_GENERATED_PLAN_CHARS:
        return {}
    brief = str(cli.write_file("brief.md", "Write a file in out/ for each piece of work.\n"))
    cli.manager.reply = lambda _: plan
    metrics = {"plan": time_action(partial(cli.run_crew, "plan", "--brief", brief))}
    if tool:
        arguments = {"brief_path": brief, "workspace": str(cli.workspace)}
        metrics["MCP crew_plan"] = time_action(partial(tool, "crew_plan", arguments))
    cli.manager.reply = cli.generate_reply
    return metrics


def measure_start(cli: CliHarness, tool: Tool | None) -> Metrics:
    """Time the commands that start a run. Model replies are blocked, so all steps stay pending."""
    cli.intern.delay = BLOCKED_SECONDS
    metrics = time_commands(cli, "run --dry-run", "submit-plan")
    metrics["status, live"] = time_action(partial(cli.run_crew, "status"))
    metrics |= time_commands(cli, "cancel")
    if cli.has_path("in"):
        argv = ("map", "Do it.", "--each", "in/**/*.txt", "--check", "test -s {{item}}", "--dry-run")
        metrics["map --dry-run"] = time_action(partial(cli.run_crew, *argv))
    metrics |= time_tools(cli, tool, "crew_run", "crew_cancel")
    metrics |= time_tools(cli, tool, "crew_retry", "crew_cancel")
    cli.intern.delay = 0
    return metrics


def measure_run(cli: CliHarness, tool: Tool | None, size: int) -> Metrics:
    memory: Metrics = {}
    with track_peak_memory(cli.machine, memory):
        metrics = time_commands(cli, "run")
    assert list(cli.read_statuses().values()) == ["DONE"] * size
    metrics |= {"run, ms a step": 1000 * metrics["run"] / size} | memory
    metrics |= time_commands(cli, "status", repeats=REPEATS) | time_commands(
        cli, "status --json", "report", "diff", "log", "stats"
    )
    metrics |= time_tools(cli, tool, "crew_run_status", "crew_diff", "crew_stats")
    calls = len(cli.intern.calls) + len(cli.manager.calls)
    metrics["run, all unchanged"] = time_action(partial(cli.run_crew, "run"))
    assert len(cli.intern.calls) + len(cli.manager.calls) == calls
    return metrics | time_commands(cli, "retry", "undo")


def measure_all(arguments: argparse.Namespace, root: Path) -> Iterator[tuple[str, Metrics]]:
    with Machine(root, arguments.slots) as machine, ExitStack() as stack:
        first_cli = CliHarness(machine, root)
        metrics = measure_one_step(first_cli)
        tool = None if arguments.no_mcp else stack.enter_context(open_mcp_client(first_cli))
        yield "one step", metrics | time_tools(first_cli, tool, "crew_health", "crew_skills")
        for size in arguments.sizes:
            for shape in arguments.shapes:
                cli = CliHarness(machine, root / f"{shape}-{size}")
                cli.config = first_cli.config
                create_plan(cli, shape, size)
                metrics = measure_planning(cli, tool) | measure_start(cli, tool)
                if shape == arguments.shapes[0] or size <= arguments.run_up_to:
                    metrics |= measure_run(cli, tool, size)
                yield f"{shape} {size:,}", metrics


def format_table(columns: dict[str, Metrics]) -> str:
    names = dict.fromkeys(name for metrics in columns.values() for name in metrics)
    rows = [["Seconds, unless named", *columns], ["---", *["---:"] * len(columns)]]
    rows += [
        [name, *(f"{column[name]:.2f}" if name in column else "" for column in columns.values())]
        for name in names
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="*", default=[10, 1000, 10_000])
    parser.add_argument("--shapes", choices=SHAPES, nargs="+", default=SHAPES)
    parser.add_argument(
        "--run-up-to", type=int, default=1000, help="above this size, only the first shape runs to its end"
    )
    parser.add_argument("--slots", type=int, default=8)
    parser.add_argument("--no-mcp", action="store_true")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if min(arguments.sizes, default=3) < 3:
        parser.error("a plan of these shapes has at least 3 steps")
    columns = {}
    with tempfile.TemporaryDirectory() as directory:
        for name, metrics in measure_all(arguments, Path(directory)):
            columns[name] = metrics
            print(name, {key: round(value, 2) for key, value in metrics.items()}, file=sys.stderr)
    if arguments.json:
        print(json.dumps(columns, indent=2))
    else:
        print(format_table({"one step": columns.pop("one step")}), format_table(columns), sep="\n\n")


if __name__ == "__main__":
    main()
