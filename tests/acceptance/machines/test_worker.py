"""`crew worker` on an external Redis."""

import shutil
import signal
from pathlib import Path
from urllib.parse import quote

import pytest
import trustme
from kombu.exceptions import OperationalError

import crew
from crew.state.broker import CrewApp
from crew.state.connection import Connection
from tests.support.cli_harness import make_step
from tests.support.polling import wait_until
from tests.support.scripted_server import ErrorReply
from tests.support.services import (
    create_flower_client,
    find_free_port,
    has_exited,
    read_login,
    wait_for_workers,
)

PASSWORD = "planted/redis@pass:word"


def make_redis_url(port, scheme="redis", host="127.0.0.1", password=PASSWORD):
    return f"{scheme}://:{quote(password, safe='')}@{host}:{port}/2"


@pytest.fixture
def redis_url(services, isolated_cli):
    port = find_free_port()
    services.start_redis(f"bind 127.0.0.1\nport {port}\nrequirepass {PASSWORD}")
    isolated_cli.env["CREW_REDIS_URL"] = make_redis_url(port)
    return make_redis_url(port)


@pytest.fixture
def tls(services, tmp_path):
    """The port of a Redis whose certificate names only localhost, and the URL query that trusts it."""
    authority, port = trustme.CA(), find_free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "redis.pem"
    )
    services.start_redis(
        f"bind 127.0.0.1\nport 0\ntls-port {port}\ntls-cert-file {pem}\ntls-key-file {pem}\n"
        f"tls-auth-clients no\nrequirepass {PASSWORD}"
    )
    return port, f"?ssl_ca_certs={tmp_path / 'ca.pem'}"


def test_both_clients_verify_certificate_and_hostname(tls):
    port, ca_query = tls
    base_url = make_redis_url(port, "rediss", "localhost")
    valid_url = base_url + ca_query
    assert Connection(valid_url).get_ping_error() == ""
    with CrewApp(valid_url).connection_for_write() as broker:
        assert broker.ensure_connection(max_retries=0).connected
    for invalid_url in (base_url, make_redis_url(port, "rediss") + ca_query):
        assert "certificate verify failed" in Connection(invalid_url).get_ping_error()
        raises_error = pytest.raises(OperationalError, match="certificate verify failed")
        with CrewApp(invalid_url).connection_for_write() as broker, raises_error:
            broker.ensure_connection(max_retries=0)


def test_run_over_tls_leaks_no_environment_secret(isolated_cli, services, tls):
    cli, (port, ca_query) = isolated_cli, tls
    url = make_redis_url(port, "rediss", "localhost") + ca_query
    cli.env |= {
        "CREW_REDIS_URL": url,
        "GITHUB_TOKEN": "planted-token",
        "DATABASE_URL": "postgres://app:planted-database@db/app",
        # Another project's Celery settings, which LocalCrew must ignore.
        "CELERY_BROKER_URL": "memory://:planted-broker@/",
        "CELERY_RESULT_BACKEND": "planted_backend://",
    }
    cli.manager.key = "planted-key"
    cli.config["manager"]["api_key_env"] = "MANAGER_KEY"
    cli.config |= {"checks": {"env": ["DATABASE_URL"]}, "redis": {"node": "node1"}}
    cli.write_file(
        "show.py",
        "import os\nprint(os.environ)\nprint('at', os.environ['DATABASE_URL'])\n"
        "exit('ok' not in open('a.txt').read())\n",
    )
    cli.write_plan(make_step(1, "a.txt", "python3 show.py"))
    cli.replies["a.txt"] = ["no\n", "ok\n"]
    cli.verdicts["a.txt"] = [
        ErrorReply(500, "planted-key was overloaded"),
        '{"verdict": "pass", "issues": []}',
    ]
    dashboard = services.start_crew("dashboard", cli, "dashboard", "--port", 0)
    address, password = read_login(dashboard)
    engines = ("--engine", "intern", "--engine", "manager")
    workers = [
        services.start_crew("models", cli, "worker", *engines, env={"MANAGER_KEY": "planted-key"}),
        services.start_crew("files", cli, "worker", "--workspace", cli.workspace),
    ]
    queues = [f"gpu.localhost-{server.port}" for server in (cli.intern, cli.manager)]
    wait_for_workers(url, *queues, "workspace.node1", "reconciler.node1")

    outputs = {"the console": cli.run_crew("run")}
    assert cli.read_file("a.txt") == "ok\n"
    assert "at $DATABASE_URL" in cli.intern.calls[1].prompt
    with create_flower_client(address, password) as flower:
        wait_until(lambda: "settle" in flower.get("/api/tasks").text)
        wait_until(lambda: flower.get("/api/workers?refresh=1").text.count("broker_url") >= 3)
        pages = ["/tasks", "/workers", "/broker", "/metrics", "/api/tasks", "/api/workers"]
        pages += [f"/worker/{name}" for name in flower.get("/api/workers").json()]
        outputs |= {page: flower.get(page).raise_for_status().text for page in pages}
    assert queues[0] in outputs["/broker"]
    for service in (dashboard, *workers):
        outputs |= {f"argv of {child.pid}": " ".join(child.cmdline()) for child in service.get_children()}
    directories = (services.directory, cli.workspace, cli.machine.home)
    stored = [file for directory in directories for file in directory.rglob("*") if file.is_file()]
    outputs |= {str(file): file.read_text(errors="replace") for file in [*stored, cli.root / "ledger.jsonl"]}
    assert any("Fill in" in text for source, text in outputs.items() if source.endswith(".aof"))
    assert [source for source, text in outputs.items() if "planted" in text] == []
    assert "insecure" not in workers[0].output


def test_killed_child_restarts_and_exits_with_supervisor(isolated_cli, services, redis_url):
    first = services.start_crew("first", isolated_cli, "worker", "--web")
    fleet = wait_for_workers(redis_url, "web")
    instance_id = fleet.get_workers(["web"])["web"].instance_id
    first.get_children()[0].kill()
    first.wait_for_output("web was killed by signal 9, and is restarted")
    wait_until(
        lambda: (worker := fleet.get_workers(["web"]).get("web")) and worker.instance_id != instance_id
    )

    second = services.start_crew("second", isolated_cli, "worker", "--web")
    second.wait_for_output("already serves web. This one stands by")
    (child,) = first.get_children()
    first.process.terminate()
    assert first.process.wait(30) == 0 and has_exited(child)
    second.wait_for_output("this one takes over")

    (child,) = second.get_children()
    second.process.kill()
    wait_until(lambda: has_exited(child))


def test_missing_worker_and_version_mismatch_are_reported(isolated_cli, services, redis_url, tmp_path):
    cli, older = isolated_cli, tmp_path / "older"
    for package in ("crew", "tasks", "workers"):
        shutil.copytree(Path(crew.__file__).parent.with_name(package), older / package)
    (older / "crew/__init__.py").write_text('__version__ = "0.0.0.old"\n')
    cli.config["redis"] = {"node": "node1"}
    cli.write_plan(make_step(1, "a.txt"))
    assert "crew worker --workspace" in cli.run_crew("run", exit_code=78)

    old = services.start_crew("old", cli, "worker", "--engine", "manager", env={"PYTHONPATH": str(older)})
    services.start_crew("files", cli, "worker", "--workspace")
    queue = f"gpu.localhost-{cli.manager.port}"
    fleet = wait_for_workers(redis_url, queue, "workspace.node1", "reconciler.node1")
    cli.config["manager"]["roles"] = ["intern", "manager"]
    run = services.start_crew("files", cli, "run", "--workspace", cli.workspace, log="run")
    run.wait_for_output("crew worker --engine intern")
    assert list((services.directory / "files/shells").iterdir())  # the CREW_HOME shared with the worker
    run.wait_for_output(rf"The worker of {queue} on \S+ is version 0\.0\.0\.old\+\w+, not {crew.__version__}")
    assert run.process.wait(60) == 78
    assert not list((services.directory / "files/shells").iterdir())
    assert not cli.manager.calls
    old.process.send_signal(signal.SIGINT)
    assert old.process.wait(30) == 130
    assert not fleet.get_workers([queue])


def test_misconfigured_worker_reports_cause(isolated_cli, redis_url):
    cli = isolated_cli
    assert "--engine NAME" in cli.run_crew("worker", exit_code=2)
    assert "intern, manager" in cli.run_crew("worker", "--engine", "intren", exit_code=78)
    cli.env["CREW_REDIS_URL"] = redis_url.replace("planted", "mistyped")
    output = cli.run_crew("worker", "--web", exit_code=78)
    assert "password" in output and "mistyped" not in output
    del cli.env["CREW_REDIS_URL"]
    assert "CREW_REDIS_URL" in cli.run_crew("worker", "--web", exit_code=78)
