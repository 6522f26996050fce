"""Tests docker-compose.yml without Docker: Compose parses it, and bubblewrap runs its commands."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli_harness import CREW, make_step
from tests.support.loopback_site import make_page, run_site
from tests.support.polling import wait_until
from tests.support.services import create_flower_client

ROOT = Path(__file__).parents[3]
SECRETS = {
    name: f"planted-{name.lower()}" for name in ("REDIS_PASSWORD", "DASHBOARD_PASSWORD", "SEARXNG_SECRET")
}


def run_compose_config(variables):
    if not (program := shutil.which("docker-compose")):
        pytest.skip("docker-compose is not installed")
    command = [program, "--env-file", ".env.example", "--profile", "gpu", "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


def load_services(workspaces):
    result = run_compose_config(SECRETS | {"WORKSPACES": str(workspaces)})
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout.replace("$$", "$"))["services"]


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(secret):
    result = run_compose_config(SECRETS | {"WORKSPACES": "/srv", secret: ""})
    assert result.returncode and secret in result.stderr


def test_no_service_runs_as_root_or_publishes_externally():
    services = load_services("/srv")
    for service in services.values():
        assert service["init"] and service["user"].partition(":")[0] not in ("", "0", "root")
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert "planted" not in str(service.get("command"))
    assert {name for name, service in services.items() if service.get("profiles")} == {"vllm", "ollama"}
    assert [name for name, service in services.items() if "/srv" in str(service["volumes"])] == ["workspace"]


class Containers:
    """Simulates the images with host programs. As under Docker, user namespaces are denied inside."""

    def __init__(self, services, directory):
        self.services, self.directory = services, directory
        self.hosts = directory / "hosts"
        self.hosts.write_text(f"127.0.0.1 localhost {' '.join(services)}\n")
        self.programs = [CREW.parent, Path(shutil.which("redis-server")).resolve().parent]

    def build_command(self, name, argv=None):
        service = self.services[name]
        private = ("proc", "dev", "tmp", "home", "data", "config")
        shared_dirs = [entry for entry in Path("/").iterdir() if entry.is_dir() and entry.name not in private]
        shared_dirs += [ROOT, sys.prefix, sys.base_prefix, *(directory.parent for directory in self.programs)]
        args = [shutil.which("bwrap"), "--unshare-user", "--disable-userns", "--uid", 1000, "--gid", 1000]
        args += ["--unshare-pid", "--unshare-uts", "--hostname", name, "--proc", "/proc", "--dev", "/dev"]
        args += ["--tmpfs", "/tmp", "--dir", "/home/crew"]
        args += [arg for path in shared_dirs if path != Path("/") for arg in ("--ro-bind", path, path)]
        args += ["--tmpfs", "/var/tmp", "--ro-bind", self.hosts, "/etc/hosts"]
        for volume in sorted(service["volumes"], key=lambda volume: volume["target"]):
            source = self.directory / volume["source"]
            if volume["type"] == "volume":
                source.mkdir(exist_ok=True)
            args += ["--ro-bind" if volume.get("read_only") else "--bind", source, volume["target"]]
        return [*args, "--chdir", service.get("working_dir", "/home/crew"), *(argv or service["command"])]

    def build_environment(self, name):
        path = os.pathsep.join([*map(str, self.programs), os.defpath])
        return {"PATH": path, "HOME": "/home/crew"} | self.services[name]["environment"]

    def run(self, name, *argv):
        command = list(map(str, self.build_command(name, argv)))
        return subprocess.run(command, env=self.build_environment(name), capture_output=True, text=True)


def test_compose_services_complete_run(isolated_cli, services, add_namespace):
    cli, network = isolated_cli, add_namespace()
    containers = Containers(load_services(cli.workspace), services.directory)
    if not shutil.which("bwrap") or (probe := containers.run("web", "true")).returncode:
        pytest.skip(f"bubblewrap cannot simulate a container: {shutil.which('bwrap') and probe.stderr}")
    network.move_server(cli.intern, 11434)
    network.move_server(cli.manager, 8000)
    cli.intern.models = ["qwen3.5:9b"]
    cli.write_plan(make_step(1, "a.txt", web_queries=[{"query": "bread", "fetch_top": 0}]))
    hit = {"title": "Bread", "url": "https://example.org/bread", "content": "It needs flour."}

    def start_service(name):
        return services.start(name, containers.build_command(name), env=containers.build_environment(name))

    with network.enter_namespace(), run_site(port=8080) as searxng:
        searxng.pages["/search"] = make_page(json.dumps({"results": [hit]}), "application/json")
        redis = start_service("redis")
        redis.wait_for_output("Ready to accept connections")
        health_command = containers.services["redis"]["healthcheck"]["test"][1]
        assert containers.run("redis", "sh", "-c", health_command).returncode == 0
        assert containers.run("redis", "sh", "-c", f"unset REDISCLI_AUTH; {health_command}").returncode == 1
        started = {name: start_service(name) for name in ("flower", "workspace", "intern", "manager", "web")}
        started["workspace"].wait_for_output("The sandbox of checks: copy")
        started["flower"].wait_for_output("Password: as in CREW_DASHBOARD_PASSWORD")
        with create_flower_client("http://127.0.0.1:5555", SECRETS["DASHBOARD_PASSWORD"]) as flower:
            wait_until(lambda: len(flower.get("/workers?json=1").json()["data"]) == 4)
            run = containers.run("workspace", "crew", "run")
            assert run.returncode == 0, run.stdout + run.stderr
            wait_until(lambda: "web@web" in flower.get("/api/tasks?taskname=web-research").text)

    assert cli.read_file("a.txt") == "ok\n"
    assert "It needs flour." in cli.intern.calls[0].prompt and cli.manager.calls[0].is_audit
    assert list((services.directory / "redis").rglob("*.aof"))
    assert not [service.log.name for service in services.started if "planted" in service.output]
