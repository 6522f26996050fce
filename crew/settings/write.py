"""Edits the engines in the user's config, preserving its other content and formatting."""

from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import tomlkit

from crew.atomic import lock_file, write_atomically
from crew.config_parsing import parse_toml, read_text
from crew.errors import CrewError, ExitCode
from crew.home import ensure_home_directory, get_user_config
from crew.settings.layers import MAX_CONFIG_BYTES
from crew.settings.schema import Engine, Role

# The other keys, such as api_key_env, describe a server or model, and must not carry over to a new one.
PREFERENCES = ("roles", "weight", "timeout", "temperature")


@dataclass(frozen=True, slots=True)
class EngineChoice:
    """A model on a server, with what is known of its capacity."""

    endpoint: str
    model: str
    slots: int | None = None
    window: int | None = None


def read_config() -> tomlkit.TOMLDocument:
    file = get_user_config()
    if not file.exists():
        return tomlkit.document()
    try:
        text = read_text(file, "config", MAX_CONFIG_BYTES)
        parse_toml(text, f"The config {file}")
    except CrewError as error:
        raise CrewError(error.cause, error.remediation, ExitCode.MISCONFIGURED) from None
    return tomlkit.parse(text)


def has_engines() -> bool:
    """Whether the config already names a server or a model for either role."""
    sections = (read_config().get(role) for role in Role)
    return any(isinstance(keys, dict) and {"endpoint", "model"} & keys.keys() for keys in sections)


def has_endpoint(endpoint: str) -> bool:
    return any(_find_engines(read_config(), endpoint))


def write_engines(intern: EngineChoice, manager: EngineChoice) -> Path | None:
    """Set the engines of both roles. Return the backup's path if an existing config changed."""
    with _lock_config() as config:
        for role, choice in ((Role.INTERN, intern), (Role.MANAGER, manager)):
            if not isinstance(config.get(role), dict):
                config[role.value] = tomlkit.table()
            _set_engine(config[role], choice)
        return _save_config(config)


def add_engine(name: str, choice: EngineChoice, options: Mapping[str, object]) -> None:
    """Add `[engines.NAME]` for `choice`, with those of `options` that differ from their defaults."""
    with _lock_config() as config:
        engines = config.setdefault("engines", tomlkit.table(is_super_table=True))
        if name in engines:
            raise CrewError(f"{get_user_config()} already has an engine {name}.", "Choose another name.")
        defaults = Engine(endpoint=choice.endpoint).model_dump(mode="json")
        section: dict[str, object] = {}
        _set_engine(section, choice)
        engines[name] = section | {key: value for key, value in options.items() if value != defaults[key]}
        _save_config(config)


def remove_engine(name: str) -> bool:
    """Remove `[engines.NAME]`. Return False if the config has none."""
    with _lock_config() as config:
        if name not in config.get("engines", {}):
            return False
        del config.setdefault("engines", {})[name]
        _save_config(config)
    return True


@contextmanager
def _lock_config() -> Iterator[tomlkit.TOMLDocument]:
    with lock_file(ensure_home_directory("run") / "config.lock"):
        yield read_config()


def move_engines(old_endpoint: str, endpoint: str) -> None:
    """Set `endpoint` on every engine whose endpoint is `old_endpoint`."""
    with _lock_config() as config:
        if engines := list(_find_engines(config, old_endpoint)):
            for engine in engines:
                engine["endpoint"] = endpoint
            _save_config(config)


def _find_engines(table: Any, endpoint: str) -> Iterator[MutableMapping[str, Any]]:
    if isinstance(table, dict):
        if table.get("endpoint") == endpoint:
            yield table
        for inner in table.values():
            yield from _find_engines(inner, endpoint)


def _set_engine(section: Any, choice: EngineChoice) -> None:
    if (section.get("endpoint"), section.get("model")) == (choice.endpoint, choice.model):
        return  # the user may have tuned it since
    values: dict[str, str | int] = {"endpoint": choice.endpoint, "model": choice.model}
    if choice.slots:
        values["slots"] = choice.slots
    if choice.window:
        values["num_ctx"] = choice.window
        # Two thirds of the window stay free for the prompt.
        for limit_key in ("max_tokens", "plan_max_tokens", "audit_max_tokens", "execute_max_tokens"):
            if choice.window // 3 < Engine.model_fields[limit_key].default:
                values[limit_key] = choice.window // 3
    section.update(values)
    for key in [key for key in section if key not in values and key not in PREFERENCES]:
        del section[key]


def _save_config(config: tomlkit.TOMLDocument) -> Path | None:
    text, file, backup = config.as_string(), get_user_config().resolve(), None
    try:
        directory = ensure_home_directory()
        if file.exists():
            if text == read_config().as_string():
                return None
            backup = next(path for n in count(1) if not (path := directory / f"config.{n}.bak").exists())
            write_atomically(backup, file.read_bytes(), mode=0o600)
        write_atomically(file, text.encode(), mode=0o600)
    except OSError as error:
        cause = f"The config {file} cannot be written: {error.strerror}."
        remediation = "Check its directory's permissions and the free disk space."
        raise CrewError(cause, remediation, ExitCode.MISCONFIGURED) from None
    return backup
