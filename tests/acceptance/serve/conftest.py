import pytest

from tests.support.cli_harness import CliHarness, Machine
from tests.support.http_harness import run_server
from tests.support.scripted_server import ScriptedServer

KEY = "sk-0123456789abcdefghij"


@pytest.fixture(scope="session")
def router(tmp_path_factory):
    """One server for all tests that start no run. The engine `paid` also has the manager's model."""
    root = tmp_path_factory.mktemp("router")
    with Machine(root) as machine, ScriptedServer(models=["large", "huge"]) as paid:
        cli = CliHarness(machine, root)
        paid.key = cli.env["PAID_KEY"] = KEY
        cli.paid = paid
        cli.config["intern"] |= {
            "endpoint": cli.intern.get_endpoint("ollama"),
            "slots": 2,
            "claims": ["tool_calls"],
        }
        hosted = {"endpoint": paid.get_endpoint("openai"), "tier": "paid", "api_key_env": "PAID_KEY"}
        cli.config["engines"] = {
            "paid": hosted | {"model": "large"},
            "expensive": hosted | {"model": "huge"},
        }
        with run_server(cli) as served:
            yield served


@pytest.fixture
def served(router):
    for server in (router.cli.intern, router.cli.manager, router.cli.paid):
        server.reply, server.calls, server.peak = lambda call: "Hello there", [], 0
        server.delay = server.piece_delay = 0
    return router
