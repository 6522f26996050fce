"""Copies of the user's package manager configs for a check's HOME, reduced to keys that hold no credential.

Offline resolution needs them: caches and lock files are keyed by the registry that a package came from.
"""

import json
import re
import sys
import tomllib
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

MAVEN_SETTINGS = ".m2/settings.xml"
_CONFIG_HOME = "Library/Application Support" if sys.platform == "darwin" else ".config"
GO_ENVIRONMENT = f"{_CONFIG_HOME}/go/env"
POETRY_CONFIG = f"{_CONFIG_HOME}/pypoetry/config.toml"

_CARGO_KEYS = (
    "alias build.rustflags profile registries.*.index resolver source target.*.linker target.*.rustflags"
)
_UV_KEYS = (
    "exclude-newer extra-index-url find-links index index-strategy index-url no-index prerelease "
    "python-preference resolution"
)
_POETRY_KEYS = "virtualenvs.create virtualenvs.in-project virtualenvs.use-poetry-python"
_GO_KEYS = "CGO_ENABLED GOEXPERIMENT GOFLAGS GOMODCACHE GONOSUMDB GOPATH GOPRIVATE GOSUMDB GOTOOLCHAIN"
_YARN_KEYS = "compressionLevel enableGlobalCache nodeLinker"
_MAVEN_ELEMENTS = "activeProfiles mirrors pluginGroups profiles"
_MAVEN_PROFILE_ELEMENTS = "activation id pluginRepositories repositories"
_URL_CREDENTIALS = re.compile(r"(?:(?<=http://)|(?<=https://))[^/\s]*@")
_CREDENTIAL_LINE = re.compile(r"(?im)^[^=\n#;]*(extraheader|_auth|pass(word)?|token)\s*=.*$")


def read_public_config(home_path: str, file: Path) -> str:
    """Return the config `file` without credentials, or "" if it is missing or malformed."""
    try:
        return _URL_CREDENTIALS.sub("", CONFIG_FILTERS[home_path](file.read_text("utf-8")))
    except (OSError, ValueError, ElementTree.ParseError):
        return ""


def redact_config(file: Path) -> str | None:
    """Return a git, npm, pip, uv or Maven config `file` without credentials, or None if it has none."""
    try:
        text = original = file.read_text("utf-8", "replace")
        if file.suffix != ".xml":
            text = _CREDENTIAL_LINE.sub("", text)
        elif ElementTree.fromstring(text).find(".//{*}password") is not None:
            text = _filter_maven_settings(text)
    except (OSError, ElementTree.ParseError):
        return None
    text = _URL_CREDENTIALS.sub("", text)
    return None if text == original else text


def _filter_toml(text: str, keys: str) -> str:
    import tomlkit  # only users who have such a file pay for the import

    return tomlkit.dumps(_select_keys(tomllib.loads(text), [key.split(".") for key in keys.split()]))


def _select_keys(table: dict[str, Any], patterns: Sequence[Sequence[str]]) -> dict[str, Any]:
    selected = {}
    for key, value in table.items():
        remainders = [pattern[1:] for pattern in patterns if fnmatchcase(key, pattern[0])]
        if not all(remainders):
            selected[key] = value
        elif remainders and isinstance(value, dict):
            selected[key] = _select_keys(value, remainders)
    return selected


def _filter_yarn_config(text: str) -> str:
    import yaml

    try:
        document = yaml.safe_load(text)
    except yaml.YAMLError:
        return ""
    keys = _YARN_KEYS.split() if isinstance(document, dict) else []
    return json.dumps({key: document[key] for key in keys if key in document}, default=str)


def _filter_go_environment(text: str) -> str:
    return "".join(f"{line}\n" for line in text.splitlines() if line.partition("=")[0] in _GO_KEYS.split())


def _filter_maven_settings(text: str) -> str:
    settings = ElementTree.fromstring(text)
    for element in settings.iter():
        element.tag = element.tag.rpartition("}")[2]
    settings.attrib.clear()
    settings[:] = [child for child in settings if child.tag in _MAVEN_ELEMENTS.split()]
    for profile in settings.iterfind("profiles/profile"):
        profile[:] = [child for child in profile if child.tag in _MAVEN_PROFILE_ELEMENTS.split()]
    return ElementTree.tostring(settings, encoding="unicode")


CONFIG_FILTERS: dict[str, Callable[[str], str]] = {
    ".cargo/config": lambda text: _filter_toml(text, _CARGO_KEYS),
    ".cargo/config.toml": lambda text: _filter_toml(text, _CARGO_KEYS),
    ".config/uv/uv.toml": lambda text: _filter_toml(text, _UV_KEYS),
    POETRY_CONFIG: lambda text: _filter_toml(text, _POETRY_KEYS),
    ".yarnrc.yml": _filter_yarn_config,
    GO_ENVIRONMENT: _filter_go_environment,
    MAVEN_SETTINGS: _filter_maven_settings,
}
