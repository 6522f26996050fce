from types import SimpleNamespace

import pytest

from crew.cli.demo import run_demo
from crew.cluster import embedded
from crew.context import WorkspaceContext
from crew.errors import CrewError
from crew.home import ensure_home_directory, get_user_config
from crew.runs.demo import ensure_intern
from crew.settings.schema import Role


def test_unreachable_redis_downloads_no_model(tmp_path, monkeypatch):
    monkeypatch.setenv("CREW_REDIS_URL", f"unix://{tmp_path}/absent.sock")
    monkeypatch.setattr(embedded, "set_up_model", lambda name: pytest.fail("a model was set up"))
    with pytest.raises(CrewError, match="Redis does not answer"):
        run_demo(SimpleNamespace(obj=None), tmp_path / "demo")


@pytest.fixture
def health_results(monkeypatch):
    """The intern's health at each successive check."""
    results = []

    def check_engines(workspace_context, depth):
        intern = SimpleNamespace(
            name="intern", ok=results.pop(0), roles=(Role.INTERN,), summary="it is down", cure="Start it."
        )
        return SimpleNamespace(engines=[intern])

    monkeypatch.setattr("crew.runs.demo.run_diagnostics", check_engines)
    monkeypatch.setattr(embedded, "set_up_model", lambda name: pytest.fail("a model was set up"))
    ensure_home_directory()
    return results


@pytest.mark.parametrize(
    "config", ['intern.model = "mine"', 'manager.model = "mine"', 'redis.url = "unix:///absent.sock"']
)
def test_unhealthy_user_config_is_reported_and_unchanged(tmp_path, health_results, config):
    get_user_config().write_text(config)
    health_results += [False, False]
    with pytest.raises(CrewError) as raised:
        ensure_intern(WorkspaceContext(tmp_path), print)
    assert "it is down. Start it." in raised.value.cause
    assert "crew up --model" in raised.value.remediation
    assert get_user_config().read_text() == config


def test_installed_model_is_awaited_not_replaced(tmp_path, health_results, monkeypatch):
    get_user_config().write_text('intern.model = "chosen"')
    health_results.append(False)
    monkeypatch.setattr(embedded, "start_private_ollama", lambda: health_results.append(True))
    assert ensure_intern(WorkspaceContext(tmp_path), print) == {Role.INTERN}


def test_missing_config_installs_model(tmp_path, health_results, monkeypatch):
    names = []
    health_results.append(False)
    monkeypatch.setattr(embedded, "set_up_model", names.append)
    assert ensure_intern(WorkspaceContext(tmp_path), print) == set(Role)
    assert names == [""]
