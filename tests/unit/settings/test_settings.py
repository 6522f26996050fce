import json
import os
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from crew.errors import CrewError, ExitCode
from crew.settings.load import load_settings
from crew.settings.reference import render_reference
from crew.settings.schema import SECTIONS, Settings
from crew.settings.trust import WORKSPACE_KEYS
from crew.workflow.codec import decode_json, encode_json

ROOT = Path(__file__).parents[3]
OLLAMA = "http://gpu.example:11434/api/chat"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes the given sources, and loads them."""
    for name in [name for name in os.environ if name.startswith("CREW_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CREW_HOME", str(tmp_path / "home"))
    for directory in ("home", "ws"):
        (tmp_path / directory).mkdir()

    def load_sources(config=None, *, user="", workspace="", local=None, **variables):
        (tmp_path / "home/config.toml").write_text(user)
        (tmp_path / "ws/crew.toml").write_text(workspace)
        (tmp_path / "config.json").write_text(json.dumps(config or {}))
        (tmp_path / "config.local.json").write_text(json.dumps(local or {}))
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return load_settings(tmp_path / "ws", tmp_path / "config.json")

    return load_sources


def get_error(load, *args, **sources):
    with pytest.raises(CrewError) as raised:
        load(*args, **sources)
    assert raised.value.exit_code == ExitCode.MISCONFIGURED
    return str(raised.value)


def test_later_sources_override_per_key(load):
    keys = "timeout max_results page_chars max_queries_per_step max_fetch_top".split()  # noqa: SIM905
    searxng = load(
        {"searxng": dict.fromkeys(keys[2:], 3)},
        user="[searxng]\n" + "".join(f"{key} = 1\n" for key in keys),
        workspace="[searxng]\n" + "".join(f"{key} = 2\n" for key in keys[1:]),
        local={"searxng": dict.fromkeys(keys[3:], 4)},
        CREW_SEARXNG_MAX_FETCH_TOP="5",
    ).searxng
    assert [getattr(searxng, key) for key in keys] == [1, 2, 3, 4, 5]


def test_validation_runs_last_and_names_key_and_source(load, tmp_path):
    assert load({"intern": {"slots": 2}}, user="intern.slots = 0").intern.slots == 2
    message = get_error(
        load, {"run": {"check_timout": 1}}, user="intern.slots = 0", CREW_CHECKS_NETWORK="maybe"
    )
    assert f"intern.slots: must be greater than 0, or 'auto' (from {tmp_path}/home/config.toml)" in message
    assert f"did you mean 'check_timeout'? (from {tmp_path}/config.json)" in message
    assert "checks.network: must be true or false (from CREW_CHECKS_NETWORK)" in message


def test_comment_keys_are_ignored_at_every_level(load):
    settings = load({"$schema": "x", "_a": [], "engines": {"_b": "c"}, "intern": {"_d": "e", "model": "m"}})
    assert (settings.intern.model, settings.engines) == ("m", {})


def test_variables_set_lists_and_named_engines(load):
    settings = load(
        {"engines": {"big-box": {"endpoint": OLLAMA}}, "manager": {"api_key_env": "CREW_MANAGER_MODELS"}},
        CREW_ENGINES_BIG_BOX_SLOTS="9",
        CREW_CHECKS_ENV="A, B",
        CREW_CHECKS_WRITABLE='["a,b/"]',
        CREW_REDIS_URL="redis://:s3cret@redis.example",
        CREW_REDIS_PASSWORD="no setting",
        CREW_MANAGER_MODELS="a key, however it is named",
    )
    assert settings.engines["big-box"].slots == 9
    assert (settings.checks.env, settings.checks.writable) == (("A", "B"), ("a,b",))
    assert "s3cret" in settings.redis.url
    assert "s3cret" not in repr(settings)
    assert "did you mean 'model'? (from CREW_INTERN_MODLE)" in get_error(load, CREW_INTERN_MODLE="m")


@pytest.mark.parametrize("url", ["gpu.example:11434", "http://gpu.example:11434/", OLLAMA])
def test_ollama_variables_set_both_roles_and_drop_api_key(load, url):
    settings = load(
        {"manager": {"api_key_env": "KEY", "tier": "paid"}}, CREW_OLLAMA_URL=url, CREW_OLLAMA_MODEL="m"
    )
    engines = {(e.endpoint, e.model, e.api_key_env, e.tier) for e in settings.fleet.values()}
    assert engines == {(OLLAMA, "m", "", "local")}


def test_ollama_model_alone_uses_intern_server(load):
    manager = load({"intern": {"endpoint": OLLAMA}}, CREW_OLLAMA_MODEL="m").manager
    assert (manager.endpoint, manager.model) == (OLLAMA, "m")


@pytest.mark.parametrize(
    ("config", "remediation"),
    [
        ({"intern": {"endpoint": ""}}, "http://"),
        ({"intern": {"endpoint": "http://h:s3cret/api/chat"}}, "port"),
        ({"manager": {"endpoint": "http://h:8000/v1"}}, "/v1/chat/completions"),
        ({"manager": {"endpoint": "http://me:s3cret@h/v1/messages"}}, "api_key_env"),
        ({"manager": {"endpoint": "http://h/v1/messages?api_key=s3cret"}}, "api_key_env"),
        ({"searxng": {"endpoint": "http://me:s3cret@h/search"}}, "password"),
        ({"manager": {"api_key": "s3cret"}}, "did you mean 'api_key_env'"),
        ({"manager": {"api_key_env": "sk-s3cret"}}, "not its value"),
        ({"redis": {"url": ":s3cret@h"}}, "redis://"),
        ({"manager": {"enabled": False}}, "manager: no enabled engine has this role"),
        ({"engines": {"intern": {"endpoint": OLLAMA}}}, "other than intern"),
        ({"engines": {"a": {"model": "m"}}}, "engines.a.endpoint: is required"),
        ({"intren": {"model": "m"}}, "did you mean 'intern'"),
        ({"run": 3}, "run must be a section"),
    ],
)
def test_invalid_setting_has_remediation_and_no_secret(load, config, remediation):
    message = get_error(load, config)
    assert remediation in message
    assert "config.json" in message
    assert "s3cret" not in message


def test_workspace_sets_only_allowlisted_keys(load):
    others = {(name, key) for name, model in SECTIONS.items() for key in model.model_fields} - WORKSPACE_KEYS
    assert others >= {
        ("run", "ledger"),
        ("checks", "sandbox"),
        ("checks", "env"),
        ("checks", "readable"),
        ("checks", "writable"),
        ("precheck", "advisory_hint"),
    }
    for key in [*map(".".join, others), "engines.mine.timeout"]:
        assert f"may not set {key}:" in get_error(load, workspace=f'{key} = "x"')


@pytest.mark.parametrize(
    "directory", ["/", "~/x", "../x", "{workspace}-x", "out/x", "{workspace}/deep/../../x"]
)
def test_workspace_cannot_name_outside_directory(load, tmp_path, directory):
    (tmp_path / "ws/out").symlink_to(tmp_path / "home")
    (tmp_path / "ws/a/b").mkdir(parents=True)
    (tmp_path / "ws/deep").symlink_to("a/b")
    assert "outside the workspace" in get_error(load, workspace=f'skills.dirs = ["{directory}"]')


@pytest.mark.parametrize("directory", [".", ".git/hooks", "a/.CREW"])
def test_writable_rejects_workspace_root_and_protected_directories(load, directory):
    assert "checks.writable[0]" in get_error(load, user=f'checks.writable = ["{directory}"]')


def test_workspace_can_only_lower_paid_limit(load):
    user = "run.max_paid_tokens = 50"
    assert load(user=user, workspace="run.max_paid_tokens = 7").run.max_paid_tokens == 7
    assert load(user=user, workspace="run.max_paid_tokens = 99").run.max_paid_tokens == 50
    assert "whole number" in get_error(load, user=user, workspace='run.max_paid_tokens = "99"')


def test_workspace_cannot_extend_the_check_programs_that_the_user_listed(load):
    workspace = 'run.allowed_check_binaries = ["grep", "./gradlew"]'
    assert load(workspace=workspace).run.allowed_check_binaries == ("grep", "./gradlew")
    user = 'run.allowed_check_binaries = ["grep", "diff"]'
    assert load(user=user, workspace=workspace).run.allowed_check_binaries == ("grep",)


def test_workspace_file_passed_as_config_is_trusted(load, tmp_path):
    get_error(load, workspace="checks.network = true")
    assert load_settings(tmp_path / "ws", tmp_path / "ws/crew.toml").checks.network


def test_relative_paths_resolve_against_config_file(load, tmp_path):
    settings = load(user='run.ledger = "l.jsonl"', workspace='skills.dirs = ["s", "{workspace}/t"]')
    assert settings.run.ledger == str(tmp_path / "home/l.jsonl")
    assert settings.skills.dirs == (str(tmp_path / "ws/s"), "{workspace}/t")
    assert load(CREW_RUN_LEDGER="").run.ledger == ""


def test_engines_on_one_server_share_slots_and_window(load):
    fleet = load(
        {
            "intern": {"endpoint": OLLAMA, "model": "m", "num_ctx": 4096, "slots": 3},
            "manager": {"endpoint": OLLAMA, "model": "m:latest"},
            "engines": {
                "other": {"endpoint": OLLAMA, "model": "n", "slots": 8},
                "far": {"endpoint": "http://far.example/api/chat", "model": "m"},
            },
        }
    ).fleet
    actual_limits = [(engine.slots, engine.num_ctx) for engine in fleet.values()]
    assert actual_limits == [(3, 4096), (3, 4096), (3, 24576), ("auto", 24576)]


KEYS = st.sampled_from([(name, key) for name, model in SECTIONS.items() for key in model.model_fields])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text("~/\0.[:a", max_size=4)


@hypothesis_settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(KEYS, SCALARS | st.lists(SCALARS, max_size=2))
def test_any_value_is_rejected_by_name_or_round_trips(load, key, value):
    try:
        settings = load({key[0]: {key[1]: value}})
    except CrewError as error:
        assert "config.json" in error.cause
    else:
        assert Settings.model_validate_json(settings.model_dump_json()) == settings


def test_example_config_loads_with_commented_lines(load):
    example = (ROOT / "config/crew.example.toml").read_text()
    assert load(user=example) == load()
    assert len(load(user=re.sub(r"(?m)^# (\[|\w+ = )", r"\1", example)).fleet) == 4


def test_reference_page_is_current_and_complete():
    assert (ROOT / "docs/settings.md").read_text() == render_reference()
    assert "| None |" not in render_reference()


@pytest.mark.parametrize(
    ("host", "keys", "tier"),
    [
        ("api.openai.com", {}, "paid"),
        ("OpenRouter.ai:443/api", {}, "paid"),
        ("ours.openai.azure.com/openai", {}, "paid"),
        ("api.openai.com", {"tier": "local"}, "local"),
        ("api.openai.com.example", {}, "local"),
        ("gpu.example", {}, "local"),
    ],
)
def test_hosted_api_defaults_to_paid_tier(load, host, keys, tier):
    engine = {"endpoint": f"https://{host}/v1/chat/completions", **keys}
    settings = load({"manager": engine, "engines": {"spare": engine}})
    for variant in (settings, decode_json(Settings, encode_json(settings))):
        assert (variant.manager.tier, variant.engines["spare"].tier) == (tier, tier)
