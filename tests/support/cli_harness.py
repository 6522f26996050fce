"""Runs the `crew` command in a temporary workspace, against two scripted model servers.

cli.write_plan(make_step(1, "a.txt"), make_step(2, "b.txt", context_files=["a.txt"]))
cli.replies["b.txt"] = ["no\\n", "ok\\n"]  # one per attempt; other targets get "ok"
cli.run_crew("run")
"""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.polling import wait_until
from tests.support.scripted_server import ScriptedServer, format_files, format_verdict

CREW = Path(sys.executable).with_name("crew")
_TARGET_PATTERN = re.compile(r"Fill in «(.+?)»")


def make_step(number, target, check=None, **fields):
    """Return a step whose default check is that `target` contains `ok`. Its prompt names `target`."""
    return {
        "id": number,
        "title": f"Write {target}",
        "instructions": f"Fill in «{target}».",
        "target_files": [target],
        "acceptance_checks": [check or f"grep -q ok '{target}'"],
    } | fields


def get_target(call):
    match = _TARGET_PATTERN.search(call.prompt)
    return match and match[1]


class Machine:
    """A CREW_HOME with its embedded stack, and the servers that its workers call."""

    def __init__(self, root, slots=4):
        self.home = Path(root) / "crew-home"
        self.intern = ScriptedServer(slots=slots, models=["small"])
        self.manager = ScriptedServer(slots=slots, models=["large"])
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("CREW_")}
        self.env |= {"CREW_HOME": str(self.home), "PATH": f"{CREW.parent}{os.pathsep}{os.environ['PATH']}"}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_all_processes()
        self.intern.stop()
        self.manager.stop()

    def get_processes(self):
        """Return the live embedded processes by name: supervisor, redis, workspace.embedded, gpu.…"""
        processes = {}
        for pid_file in (self.home / "run").glob("*.pid"):
            with suppress(psutil.Error):
                process = psutil.Process(int(pid_file.read_text().split()[0]))
                is_own = Path(process.cwd()).is_relative_to(self.home.resolve())
                if is_own and process.status() != psutil.STATUS_ZOMBIE:
                    processes[pid_file.stem] = process
        return processes

    def find_process(self, name_part):
        return next(
            (process for name, process in self.get_processes().items() if str(name_part) in name), None
        )

    def kill_all_processes(self):
        def kill_remaining():
            processes = self.get_processes()
            for name in sorted(processes, key=lambda name: name != "supervisor"):
                with suppress(psutil.NoSuchProcess):
                    processes[name].kill()
            return processes

        wait_until(lambda: not kill_remaining())


class CliHarness:
    def __init__(self, machine, root):
        self.machine, self.root = machine, Path(root)
        self.intern, self.manager, self.env = machine.intern, machine.manager, dict(machine.env)
        self.workspace = self.root / "my wörk"
        self.workspace.mkdir(parents=True)
        self.replies = {}  # target -> per attempt, the file's text or any ScriptedServer reply
        self.verdicts = {}  # target -> the reply to each audit
        self._call_counts = Counter()
        for server in (self.intern, self.manager):
            server.reply, server.delay, server.calls, server.peak = self.generate_reply, 0.0, [], 0
        self.config = {
            "intern": {"endpoint": self.intern.get_endpoint(), "model": "small", "slots": self.intern.slots},
            "manager": {
                "endpoint": self.manager.get_endpoint("openai"),
                "model": "large",
                "slots": self.manager.slots,
            },
            "skills": {"auto_propose": False},
            "run": {"ledger": str(self.root / "ledger.jsonl")},
        }

    def generate_reply(self, call):
        """Return the next scripted reply for the target of `call`. The last one repeats."""
        target = get_target(call)
        replies = (
            self.verdicts.get(target, [format_verdict()])
            if call.is_audit
            else self.replies.get(target, ["ok\n"])
        )
        reply = replies[min(self._call_counts[target, call.is_audit], len(replies) - 1)]
        self._call_counts[target, call.is_audit] += 1
        return format_files({target: reply}) if isinstance(reply, str) and not call.is_audit else reply

    def run_before_reply(self, server, hook):
        """Make `server` run `hook(call)` before it sends each scripted reply."""
        server.reply = lambda call: (hook(call), self.generate_reply(call))[1]

    def count_executor_calls(self):
        """Return the number of executor calls per target."""
        calls = [*self.intern.calls, *self.manager.calls]
        return Counter(get_target(call) for call in calls if not call.is_audit)

    def write_file(self, path, text):
        file = self.workspace / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode() if isinstance(text, str) else text)
        return file

    def read_file(self, path):
        return (self.workspace / path).read_bytes().decode()

    def has_path(self, path):
        return (self.workspace / path).exists()

    def write_plan(self, *steps, **fields):
        self.write_file("plan.json", json.dumps({"task": "A test", "steps": steps} | fields))

    def build_command(self, *args):
        (self.root / "config.json").write_text(json.dumps(self.config))
        return [str(CREW), "--config", str(self.root / "config.json"), *map(str, args)]

    def start_crew(self, *args, **popen_options):
        """Start `crew` with `args` in the workspace. By default, stderr is merged into stdout."""
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(
            self.build_command(*args), cwd=self.workspace, env=self.env, text=True, **defaults | popen_options
        )

    def run_crew(self, *args, exit_code=0):
        with self.start_crew(*args) as process:
            try:
                output = process.communicate()[0]
            finally:
                process.kill()
        assert "Traceback (most recent call last)" not in output, output
        assert process.returncode == exit_code, f"exit {process.returncode}\n{output}"
        return output

    def run_json(self, *args, exit_code=0):
        with self.start_crew(*args, "--json", stderr=subprocess.PIPE) as process:
            output, stderr = process.communicate()
        assert process.returncode == exit_code, f"exit {process.returncode}\n{output}{stderr}"
        return json.loads(output)

    def read_ledger(self):
        return [json.loads(line) for line in (self.root / "ledger.jsonl").read_text().splitlines()]

    def read_state(self):
        return json.loads(self.read_file(".crew/run_state.json"))

    def read_statuses(self):
        return {key: outcome["status"] for key, outcome in self.read_state()["steps"].items()}

    def read_events(self, kind):
        events = map(json.loads, self.read_file(".crew/run_log.jsonl").split("\n")[:-1])
        return [event for event in events if event["kind"] == kind]
