"""Runs whose workspace or CREW_HOME is a small file system, mounted in a private namespace."""

import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.cli_harness import make_step
from tests.support.polling import wait_until


@contextmanager
def mount_tmpfs(cli, directory, size):
    """Mount a tmpfs of `size` on `directory`. Yield its path from outside, and an nsenter argv prefix."""
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("needs unshare and nsenter")
    directory.mkdir(exist_ok=True)
    script = f'mount -t tmpfs -o size={size} tmpfs "$0" && echo mounted && exec cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-Urm", "sh", "-c", script, directory], **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs user namespaces")
        nsenter = ["nsenter", "-U", "-m", "--preserve-credentials", "-t", str(holder.pid)]
        command, chdir = cli.build_command, ["env", "-C", str(cli.workspace)]
        cli.build_command = lambda *args: [*nsenter, *chdir, *command(*args)]
        yield Path(f"/proc/{holder.pid}/root{directory}"), nsenter


def fill_disk(directory):
    with (directory / "filler").open("wb", buffering=0) as filler, suppress(OSError):
        while True:
            filler.write(bytes(4096))


def test_full_or_read_only_workspace_ends_run_without_data_loss(isolated_cli):
    cli, mount = isolated_cli, isolated_cli.workspace
    with mount_tmpfs(cli, mount, "1m") as (cli.workspace, nsenter):
        cli.write_file("a.txt", "precious\n")
        cli.write_plan(make_step(1, "a.txt"))
        cli.manager.reply = lambda call: fill_disk(cli.workspace) or cli.generate_reply(call)
        output = cli.run_crew("run", exit_code=1)
        assert "No space left on device" in output
        assert "crew run --resume" in output
        assert cli.read_file("a.txt") == "precious\n"

        (cli.workspace / "filler").unlink()
        subprocess.run([*nsenter, "mount", "-o", "remount,bind,ro", mount], check=True)
        assert "Read-only file system" in cli.run_crew("run", "--resume", exit_code=1)
        assert cli.read_file("a.txt") == "precious\n"

        subprocess.run([*nsenter, "mount", "-o", "remount,bind,rw", mount], check=True)
        cli.manager.reply = cli.generate_reply
        cli.run_crew("run", "--resume")
        assert cli.read_file("a.txt") == "ok\n"
        assert cli.count_executor_calls() == {"a.txt": 1}


def test_run_waits_while_redis_disk_is_full(isolated_cli):
    cli = isolated_cli
    cli.machine.home.mkdir()
    with mount_tmpfs(cli, cli.machine.home / "redis", "1m") as (data, _):
        cli.write_plan(make_step(1, "a.txt"))
        cli.replies["a.txt"] = ["ok\n" + "".join(f"line {n}\n" for n in range(1000))]
        cli.intern.reply = lambda call: fill_disk(data) or cli.generate_reply(call)
        with cli.start_crew("run") as command:
            log = cli.machine.home / "logs/redis.log"
            wait_until(lambda: log.exists() and "writing to the AOF" in log.read_text())
            assert any("Waiting for Redis" in line for line in command.stdout)
            (data / "filler").unlink()
            output = command.stdout.read()
        assert command.returncode == 0, output
        assert cli.count_executor_calls() == {"a.txt": 1}
