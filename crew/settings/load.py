"""Merges the sources of settings, later ones overriding earlier ones, and validates the result."""

import os
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from crew.config_parsing import Problem, list_problems
from crew.errors import CrewError, ExitCode
from crew.home import get_user_config
from crew.settings import layers
from crew.settings.layers import Key, Layer, make_absolute, read_file_layer
from crew.settings.schema import SECTIONS, Engine, Role, Settings
from crew.settings.trust import restrict_layer
from crew.settings.values import ENGINE_NAME

MAX_PROBLEMS = 20


def load_settings(workspace: Path | None, config: Path | None) -> Settings:
    try:
        layer = _merge_layers(workspace and workspace.absolute(), config)
    except CrewError as error:
        raise CrewError(error.cause, error.remediation, ExitCode.MISCONFIGURED) from None
    try:
        settings = Settings.model_validate(_unflatten_layer(layer))
    except ValidationError as error:
        raise _make_settings_error(list_problems(error, Settings), layer) from None
    if problems := _find_fleet_problems(settings):
        raise _make_settings_error(problems, layer)
    return _resolve_paths(_unify_host_settings(settings, layer), layer, workspace)


def _merge_layers(workspace: Path | None, config: Path | None) -> Layer:
    layer = read_file_layer(get_user_config()) if os.path.exists(get_user_config()) else {}
    # A workspace's file is trusted if the user passes it as --config.
    if workspace and os.path.isfile(file := workspace / "crew.toml"):
        is_trusted = config and os.path.realpath(config) == os.path.realpath(file)
        layer |= {} if is_trusted else restrict_layer(read_file_layer(file), layer, workspace)
    if config:
        layer |= read_file_layer(config)
        if config.name == "config.json" and (local := config.with_name("config.local.json")).exists():
            layer |= read_file_layer(local)
    layer |= layers.read_ollama_layer(os.environ, layer)
    return layer | layers.read_variable_layer(os.environ, layer)


def _unflatten_layer(layer: Layer) -> dict[str, Any]:
    # With every section present pydantic builds one validator, and not one more for each default.
    document: dict[str, Any] = {name: {} for name in SECTIONS}
    for (*sections, name), raw in layer.items():
        table = document
        for section in sections:
            table = table.setdefault(section, {})
        table[name] = raw.value
    return document


def _find_fleet_problems(settings: Settings) -> list[Problem]:
    problems = [
        Problem(("engines", name), "needs a name of letters, digits, - and _, other than intern or manager")
        for name in settings.engines
        if name in tuple(Role) or not re.fullmatch(ENGINE_NAME, name)
    ]
    served = {role for engine in settings.fleet.values() for role in engine.roles}
    return problems + [
        Problem((role.value,), f"no enabled engine has this role; enable one, or add '{role}' to its roles")
        for role in Role
        if role not in served
    ]


def _make_settings_error(problems: list[Problem], layer: Layer) -> CrewError:
    lines = []
    for problem in problems[:MAX_PROBLEMS]:
        # A key that is missing has no source of its own, so its section's is named.
        for prefix in (problem.location, problem.location[:-1]):
            keys = (key for key in layer if key[: len(prefix)] == prefix[: len(key)])
            if sources := ", ".join(dict.fromkeys(layer[key].source for key in keys)):
                break
        lines.append(f"  {problem} (from {sources})")
    if len(problems) > MAX_PROBLEMS:
        lines.append(f"  and {len(problems) - MAX_PROBLEMS} more")
    remediation = "Correct each where it is set. docs/settings.md lists every key."
    return CrewError("\n".join(["The settings are not valid:", *lines]), remediation, ExitCode.MISCONFIGURED)


def _unify_host_settings(settings: Settings, layer: Layer) -> Settings:
    """Unify `slots` per server, and `num_ctx` per Ollama model, which reloads whenever it changes."""

    def get_section_key(name: str) -> Key:
        return ("engines", name) if name in settings.engines else (name,)

    def unify_engine(engine: Engine) -> Engine:
        peers = {name: other for name, other in settings.fleet.items() if other.host == engine.host}
        slots = [other.slots for other in peers.values() if other.slots != "auto"]
        windows = [
            other.num_ctx
            for name, other in peers.items()
            if (*get_section_key(name), "num_ctx") in layer and _is_same_ollama_model(engine, other)
        ]
        update = {"slots": min(slots, default=engine.slots), "num_ctx": max(windows, default=engine.num_ctx)}
        return engine.model_copy(update=update)

    engines = {name: unify_engine(engine) for name, engine in settings.engines.items()}
    roles = {"intern": unify_engine(settings.intern), "manager": unify_engine(settings.manager)}
    return settings.model_copy(update={**roles, "engines": engines})


def _is_same_ollama_model(first: Engine, other: Engine) -> bool:
    # An empty name means the server's only model.
    names = {engine.model.lower().removesuffix(":latest") for engine in (first, other)} - {""}
    return first.protocol == other.protocol == "ollama" and len(names) <= 1


def _resolve_paths(settings: Settings, layer: Layer, workspace: Path | None) -> Settings:
    def resolve_path(text: str, *key: str) -> str:
        return make_absolute(text, layer[key].directory if key in layer else Path())

    root = os.path.abspath(workspace or "")
    ledger = resolve_path(settings.run.ledger, "run", "ledger").replace("{workspace}", root)
    dirs = tuple(resolve_path(directory, "skills", "dirs") for directory in settings.skills.dirs if directory)
    run = settings.run.model_copy(update={"ledger": ledger})
    skills = settings.skills.model_copy(update={"dirs": dirs})
    return settings.model_copy(update={"run": run, "skills": skills})
