import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from crew.errors import CrewError, ExitCode
from crew.home import get_user_config
from crew.settings.schema import Settings
from crew.settings.write import EngineChoice, add_engine, has_endpoint, move_engines, write_engines

LOCAL_CHOICE = EngineChoice("http://127.0.0.1:5/api/chat", 'odd "name"', slots=2, window=4096)


def read_written_config():
    return Settings.model_validate(tomllib.loads(get_user_config().read_text()))


def test_new_config_fits_replies_to_window():
    assert write_engines(LOCAL_CHOICE, LOCAL_CHOICE) is None
    manager = read_written_config().manager
    assert (manager.model, manager.slots, manager.num_ctx) == ('odd "name"', 2, 4096)
    assert manager.plan_max_tokens == manager.audit_max_tokens == 1365


@pytest.mark.parametrize(
    "manager",
    [
        '[manager]\r\napi_key_env = "KEY"\r\ntier = "paid"\r\ntimeout = 9\r\n',
        'manager = {api_key_env = "KEY", tier = "paid", timeout = 9}\r\n',
        'manager.api_key_env = "KEY"\r\nmanager.tier = "paid"\r\nmanager.timeout = 9\r\n',
    ],
)
def test_new_server_keeps_preferences_and_drops_api_key(manager):
    before = f"\ufeff# café\r\n{manager}[run]\r\nmax_step_retries = 5 # mine\r\n".encode()
    get_user_config().write_bytes(before)
    assert write_engines(LOCAL_CHOICE, LOCAL_CHOICE).read_bytes() == before
    settings = read_written_config()
    assert (settings.manager.api_key_env, settings.manager.tier, settings.manager.timeout) == ("", "local", 9)
    assert settings.manager.endpoint == settings.intern.endpoint == LOCAL_CHOICE.endpoint
    assert "# café" in get_user_config().read_text()
    assert "max_step_retries = 5 # mine" in get_user_config().read_text()


def test_unchanged_choice_keeps_tuning():
    write_engines(LOCAL_CHOICE, LOCAL_CHOICE)
    get_user_config().write_text(get_user_config().read_text().replace("4096", "8192"))
    assert write_engines(LOCAL_CHOICE, LOCAL_CHOICE) is None
    assert read_written_config().intern.num_ctx == 8192


def test_move_engines_updates_endpoints():
    write_engines(LOCAL_CHOICE, EngineChoice("http://127.0.0.1:6/api/chat", "other"))
    move_engines(LOCAL_CHOICE.endpoint, "http://127.0.0.1:7/api/chat")
    assert not has_endpoint(LOCAL_CHOICE.endpoint)
    assert (read_written_config().intern.host, read_written_config().manager.host) == (
        "localhost-7",
        "localhost-6",
    )


def test_invalid_config_is_not_modified():
    get_user_config().write_text("[intern")
    with pytest.raises(CrewError, match="not valid TOML") as caught:
        write_engines(LOCAL_CHOICE, LOCAL_CHOICE)
    assert caught.value.exit_code is ExitCode.MISCONFIGURED
    assert get_user_config().read_text() == "[intern"


def test_concurrent_edits_are_all_saved():
    def add_one_engine(number):
        add_engine(f"e{number}", LOCAL_CHOICE, {})
        write_engines(EngineChoice(LOCAL_CHOICE.endpoint, f"m{number}"), LOCAL_CHOICE)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one_engine, range(16)))
    assert len(read_written_config().engines) == 16
