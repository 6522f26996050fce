"""Background processes of a test, each with a log file: Redis, `crew worker` and `crew dashboard`."""

import re
import socket
import subprocess
from contextlib import suppress

import httpx
import psutil

from crew.state.connection import Connection
from crew.state.fleet_store import FleetStore
from tests.support.polling import wait_until


class Service:
    def __init__(self, argv, log, **popen_options):
        self.log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                list(map(str, argv)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                **popen_options,
            )

    @property
    def output(self):
        return self.log.read_text()

    def wait_for_output(self, pattern):
        def search_output():
            has_ended = self.process.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not has_ended, self.output
            return match

        return wait_until(search_output)

    def get_children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def kill(self):
        if self.process.poll() is None:
            for process in [self.process, *self.get_children()]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()
        print(f"--- {self.log.name}\n{self.output}")  # pytest shows it if the test fails


class Services:
    def __init__(self, directory):
        self.directory, self.started = directory, []
        directory.mkdir()

    def start(self, name, argv, **popen_options):
        self.started.append(Service(argv, self.directory / f"{name}.log", **popen_options))
        return self.started[-1]

    def start_crew(self, name, cli, *args, env=None, prefix=(), log=None):
        """Start `crew` with the CREW_HOME of the simulated machine `name`, after the argv `prefix`."""
        env = cli.env | {"CREW_HOME": str(self.directory / name)} | (env or {})
        return self.start(log or name, [*prefix, *cli.build_command(*args)], cwd=self.directory, env=env)

    def start_redis(self, settings):
        """Start Redis with the config lines `settings` and the data directory `redis`."""
        (self.directory / "redis").mkdir()
        config_file = self.directory.with_name("redis.conf")
        config_file.write_text(
            f'dir "{self.directory / "redis"}"\nappendonly yes\nappendfsync always\nsave ""\n{settings}'
        )
        server = self.start("redis", ["redis-server", config_file])
        server.wait_for_output("Ready to accept connections")
        return server

    def kill(self):
        for service in reversed(self.started):
            service.kill()


def wait_for_workers(url, *service_names) -> FleetStore:
    fleet = FleetStore(Connection(url))
    wait_until(lambda: len(fleet.get_workers(service_names)) == len(service_names))
    return fleet


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def has_exited(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def create_flower_client(url, password):
    return httpx.Client(base_url=url, auth=("crew", password), trust_env=False, timeout=30)


def read_login(dashboard):
    """Return the URL and password that `dashboard` prints."""
    return dashboard.wait_for_output(r"(http://\S+)[\s\S]*Password: (\S+)\n").groups()
