import os
from pathlib import Path

import pytest

from crew.environment import capture_environment, delete_environment, load_environment, share_environment
from crew.home import get_crew_home
from crew.settings.schema import Checks, Intern, Settings
from crew.workspace.project import build_check_path

SETTINGS = Settings(intern=Intern(api_key_env="ENGINE_KEY"), checks=Checks(env=("LISTED", "ENGINE_KEY")))


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    for name in ("ENGINE_KEY", "LISTED", "OTHER_TOKEN", "LC_TIME"):
        monkeypatch.setenv(name, f"value of {name}")


def test_only_required_variables_are_captured():
    captured = capture_environment(SETTINGS)
    assert "OTHER_TOKEN" not in captured.variables
    assert captured.get_api_key(SETTINGS.intern) == "value of ENGINE_KEY"
    assert captured.get_api_key(SETTINGS.manager) is None
    assert "value of" not in repr(captured)


def test_check_never_gets_engine_key():
    check_env = capture_environment(SETTINGS).get_check_variables(SETTINGS.checks)
    assert {"LISTED", "LC_TIME", "PATH"} <= set(check_env)
    assert "ENGINE_KEY" not in check_env


def test_saved_environment_is_private_and_persistent(monkeypatch):
    captured = capture_environment(SETTINGS)
    with share_environment("run-1", captured):
        pass
    monkeypatch.setenv("ENGINE_KEY", "the worker's own")
    assert load_environment("run-1", SETTINGS) == captured
    assert [file.stat().st_mode & 0o777 for file in (get_crew_home() / "shells").iterdir()] == [0o600]
    delete_environment("run-1")
    assert load_environment("run-1", SETTINGS).get_api_key(SETTINGS.intern) == "the worker's own"


def test_path_starts_in_workspace_and_is_absolute(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "tools::/usr/bin")
    path = build_check_path(Path("/ws"), capture_environment(SETTINGS, "/first"))
    assert path == f"/ws/.venv/bin:/ws/node_modules/.bin:/first:{os.getcwd()}/tools:/usr/bin"
