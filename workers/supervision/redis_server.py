"""The embedded Redis: private to this user, on a unix socket, with an append-only file."""

import os
import shutil
import sys
import time
from contextlib import suppress
from typing import NoReturn

from crew import processes, programs
from crew.cluster.embedded import REDIS
from crew.home import ensure_home_directory, get_crew_home
from crew.state.address import get_embedded_socket
from crew.state.connection import Connection


def start() -> None:
    settings = {
        "port": "0",
        "unixsocket": str(get_embedded_socket()),
        "unixsocketperm": "700",
        "dir": str(ensure_home_directory("redis")),
        "appendonly": "yes",
        "appendfsync": "no",  # see `run_fsync_loop`
        "auto-aof-rewrite-min-size": "32mb",
        "save": "",
        "loglevel": "warning",
    }
    options = (word for name, value in settings.items() for word in (f"--{name}", value))
    processes.start_process(REDIS, [programs.require_program("redis-server"), *options])


def run_fsync_loop() -> NoReturn:
    """Sync the append-only file every second, in place of `appendfsync everysec`.

    During its own fsync, Redis acknowledges commands that it has not yet written, for up to 2 s,
    and a kill then loses a committed model call. With `no`, it always writes before it replies.
    """
    while True:
        time.sleep(1)
        with suppress(OSError):  # a rewrite may have just replaced the file
            for file in (get_crew_home() / "redis").glob("appendonlydir/*.incr.aof"):
                with file.open("rb") as stream:
                    os.fsync(stream.fileno())


def wait_until_ready(connection: Connection) -> None:
    """Restart Redis up to three times. Move data that it cannot load: runs resume from their receipts."""
    failure_count = 0
    while connection.get_ping_error():
        time.sleep(0.005)
        if not processes.find_process(REDIS):
            failure_count += 1
            log = processes.get_log_path(REDIS)
            if failure_count > 3:
                sys.exit(f"Redis does not start; see {log}")
            if failure_count == 2 and "redis-check-aof" in log.read_text(errors="replace")[-2000:]:
                shutil.rmtree(damaged := get_crew_home() / "redis.damaged", ignore_errors=True)
                ensure_home_directory("redis").rename(damaged)
            start()
