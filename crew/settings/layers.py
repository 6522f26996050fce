"""Reads each source of settings into a flat layer that maps keys to values."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_origin

from crew.config_parsing import parse_json, parse_toml, read_text
from crew.errors import CrewError
from crew.settings.schema import SECTIONS, Engine, Intern, Section

MAX_CONFIG_BYTES = 1 << 20

Key = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class RawValue:
    value: Any
    source: str  # the file or the variable
    directory: Path = Path()  # the base of a relative path in `value`


Layer = dict[Key, RawValue]


def read_file_layer(file: Path) -> Layer:
    text = read_text(file, "config", MAX_CONFIG_BYTES)
    is_json = file.suffix.lower() == ".json" or text.lstrip().startswith("{")
    document = (parse_json if is_json else parse_toml)(text, str(file))
    entries = _flatten_document(document, (), file)
    return {key: RawValue(value, str(file), file.parent) for key, value in entries}


def _flatten_document(value: Any, key: Key, file: Path) -> Iterator[tuple[Key, Any]]:
    is_section = not key or (key[0] in SECTIONS and len(key) == 1) or (key[0] == "engines" and len(key) <= 2)
    if not is_section:
        yield key, value
        return
    if not isinstance(value, dict):
        cause = f"In {file}, {'.'.join(key) or 'the whole document'} must be a section of keys and values."
        raise CrewError(cause, "Write it as a [section] in TOML, or as an {object} in JSON.")
    for name, member in value.items():
        if not name.startswith(("_", "$")):
            yield from _flatten_document(member, (*key, name), file)


def read_ollama_layer(environ: Mapping[str, str], below: Layer) -> Layer:
    """Point both roles at CREW_OLLAMA_URL and CREW_OLLAMA_MODEL. An unset one defaults to the intern's."""
    url, model = environ.get("CREW_OLLAMA_URL"), environ.get("CREW_OLLAMA_MODEL")
    if not url and not model:
        return {}

    def get_intern_value(name: str) -> RawValue:
        return below.get(("intern", name), RawValue(Intern.model_fields[name].default, "the defaults"))

    source = "CREW_OLLAMA_URL" if url else "CREW_OLLAMA_MODEL"
    # The API key and prices of the replaced server must not carry over to this one.
    resets = {"api_key_env": "", "tier": "local", "enabled": True, "input_price": 0, "output_price": 0}
    values = {name: RawValue(value, source) for name, value in resets.items()}
    values["model"] = RawValue(model, "CREW_OLLAMA_MODEL") if model else get_intern_value("model")
    if url:
        origin = re.sub(r"(/api/chat|/api|/v1)?/*$", "", url if "://" in url else f"http://{url}")
        values["endpoint"] = RawValue(f"{origin}/api/chat", source)
    elif str(get_intern_value("endpoint").value).rstrip("/").endswith("/api/chat"):
        values |= {name: get_intern_value(name) for name in ("endpoint", "api_key_env", "tier")}
    else:
        values["endpoint"] = RawValue(Intern.model_fields["endpoint"].default, source)
    return {(role, name): raw for role in ("intern", "manager") for name, raw in values.items()}


def read_variable_layer(environ: Mapping[str, str], below: Layer) -> Layer:
    """Read CREW_SECTION_KEY variables, and CREW_ENGINES_NAME_KEY for engines that `below` defines."""
    sections: dict[Key, type[Section]] = {(name,): model for name, model in SECTIONS.items()}
    sections |= {key[:2]: Engine for key in below if key[0] == "engines"}
    api_key_variables = [raw.value for key, raw in below.items() if key[-1] == "api_key_env"]
    api_key_variables += [value for name, value in environ.items() if name.endswith("_API_KEY_ENV")]
    layer: Layer = {}
    for section, model in sections.items():
        prefix = re.sub(r"\W", "_", "_".join(("crew", *section, ""))).upper()
        for variable, text in environ.items():
            if not variable.startswith(prefix) or variable in api_key_variables:
                continue
            name = variable.removeprefix(prefix).lower()
            if field := model.model_fields.get(name):
                is_list = get_origin(field.annotation) is tuple
                layer[*section, name] = RawValue(_parse_list(text, variable) if is_list else text, variable)
            elif get_close_matches(name, model.model_fields, cutoff=0.8):
                # Pass a typo on to validation. Unrelated names, such as CREW_REDIS_PASSWORD, are ignored.
                layer[*section, name] = RawValue(text, variable)
    return layer


def _parse_list(text: str, variable: str) -> Any:
    if text.lstrip().startswith("["):
        return parse_json(text, variable)
    return [item.strip() for item in text.split(",") if item.strip()]


def make_absolute(text: str, directory: Path) -> str:
    """Expand `~` in `text` and make it absolute relative to `directory`. Keep a leading `{workspace}`."""
    if not text or text.startswith("{workspace}"):
        return text
    return os.path.abspath(directory / os.path.expanduser(text))
