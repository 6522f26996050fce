"""Ten small find-and-fix tasks on a real model, with on-demand tools and constrained turns on and off.

python -m benchmarks.agent --ollama http://127.0.0.1:11434 --model NAME

Each task has a directory of two modules, one with a bug, and a check that it may not change. The tasks of a
combination run as one plan. Afterwards every check runs once more, on the applied files.
"""

import itertools
import json
import sys
import time

from benchmarks.model_harness import (
    make_engine,
    open_harness,
    parse_options,
    print_row,
    read_done_keys,
    read_events,
)
from crew.abort import AbortSignal
from crew.environment import capture_environment
from crew.sandbox import open_sandbox
from crew.settings.schema import Settings

INVALID_TURN_KINDS = ("not a call", "several calls", "unknown tool", "bad arguments")

# The directory, the bug description, the buggy source, and an assertion that the fix must satisfy.
TASKS = [
    ("calc", "add subtracts. It must add.", "def add(a, b):\n    return a - b\n", "add(2, 3) == 5"),
    ("net", "PORT must be 8080.", "PORT = 80\n", "PORT == 8080"),
    ("greet", "hello misspells Hello.", "def hello():\n    return 'Helo'\n", "hello() == 'Hello'"),
    (
        "stats",
        "biggest gives the smallest.",
        "def biggest(xs):\n    return min(xs)\n",
        "biggest([1, 2]) == 2",
    ),
    ("mode", "DEBUG must be False.", "DEBUG = True\n", "DEBUG is False"),
    ("text", "shout must give upper case.", "def shout(s):\n    return s.lower()\n", "shout('a') == 'A'"),
    ("seq", "first gives the second item.", "def first(xs):\n    return xs[1]\n", "first([7, 8]) == 7"),
    ("shape", "area must multiply.", "def area(w, h):\n    return w + h\n", "area(3, 4) == 12"),
    ("age", "adult must be true at 18.", "def adult(n):\n    return n > 18\n", "adult(18) and not adult(17)"),
    ("size", "count raises a NameError.", "def count(xs):\n    return lenn(xs)\n", "count([1, 2]) == 2"),
]


def make_task_files(tasks):
    files, steps = {}, []
    for number, (name, description, source, assertion) in enumerate(tasks, 1):
        buggy, correct = ("core", "util") if number % 2 else ("util", "core")
        imports = f"from {name}.core import *\nfrom {name}.util import *\n"
        files[f"{name}/{buggy}.py"], files[f"{name}/{correct}.py"] = source, "VERSION = 1\n"
        files[f"checks/{name}.py"] = f"{imports}assert {assertion}\nassert VERSION == 1\n"
        steps.append(
            {
                "id": number,
                "title": name,
                "instructions": f"Fix {name}/core.py or {name}/util.py: {description}",
                "tools": ["fs", "shell"],
                "target_files": [f"{name}/*.py"],
                "acceptance_checks": [f"python3 -c 'import checks.{name}'"],
            }
        )
    return files | {"plan.json": json.dumps({"task": "Find and fix", "steps": steps})}


def find_passing_tasks(workspace, tasks):
    """Return the ids of the `tasks` whose check passes on `workspace`, in the sandbox."""
    settings = Settings()
    with open_sandbox(workspace, (), settings.checks, capture_environment(settings)) as view:
        commands = (["python3", "-m", f"checks.{task[0]}"] for task in tasks)
        results = [view.run(command, timeout=60, abort=AbortSignal()) for command in commands]
    return {str(number) for number, result in enumerate(results, 1) if result.exit_code == 0}


def measure_combination(options, on_demand, constrained):
    tasks = TASKS[: options.tasks]
    agent = {"on_demand": on_demand, "constrained": constrained, "max_turns": options.turns}
    with open_harness(make_engine(options, max_tokens=options.reply_tokens), agent=agent) as harness:
        workspace = harness.create_workspace("tasks", make_task_files(tasks))
        if find_passing_tasks(workspace, tasks):
            sys.exit("A check passes before any change.")
        started = time.monotonic()
        harness.run_crew(workspace, "run", "--keep-going", "--no-audit")
        seconds = time.monotonic() - started
    error_kinds = [event["slip"] for event in read_events(workspace, "tool_called")]
    calls = read_events(workspace, "model_called")
    done = set(read_done_keys(workspace))
    return {
        "on demand": "on" if on_demand else "off",
        "constrained": "on" if constrained else "off",
        "valid turns": f"{sum(kind not in INVALID_TURN_KINDS for kind in error_kinds)}/{len(error_kinds)}",
        "repeats": error_kinds.count("repeat"),
        "unearned finishes": error_kinds.count("unearned finish"),
        "solved": f"{len(done)}/{len(tasks)}",
        "prompt tokens": sum(call["prompt_tokens"] for call in calls),
        "reply tokens": sum(call["reply_tokens"] for call in calls),
        "seconds": round(seconds),
        "DONE with a failing check": len(done - find_passing_tasks(workspace, tasks)),
    }


def main():
    options = parse_options(__doc__, turns=10, reply_tokens=96, tasks=len(TASKS))
    rows = [
        measure_combination(options, on_demand, constrained)
        for constrained, on_demand in itertools.product((True, False), repeat=2)
    ]
    for row in rows:
        print_row(row, heading=row is rows[0])
    if any(row["DONE with a failing check"] for row in rows):
        sys.exit("A step is DONE although its check fails.")


if __name__ == "__main__":
    main()
