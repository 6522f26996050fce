"""Reads the `precheck` settings without pydantic, which is too slow to import on every prompt."""

import os
from typing import Any, NamedTuple

from crew.home import get_user_config

_BOOLEANS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n", "off"), False),
}


class Options(NamedTuple):
    """Mirrors the settings schema's `Precheck`; a test asserts that they are equal."""

    enabled: bool = True
    min_prompt_chars: int = 40
    cjk_min_prompt_chars: int = 10
    scan_chars: int = 2000
    llm_escalation: bool = False
    llm_timeout: float = 5.0
    advisory_hint: str = ""


def read_options() -> Options:
    """Read the user's config, then environment overrides. The untrusted workspace config is ignored."""
    section: dict[str, Any] = {}
    if get_user_config().is_file():
        import tomllib

        section |= tomllib.loads(get_user_config().read_text("utf-8-sig")).get("precheck", {})
    for key in Options._fields:
        if value := os.environ.get(f"CREW_PRECHECK_{key.upper()}"):
            section[key] = value
    keys = [key for key in section if not key.startswith(("_", "$"))]  # these prefixes mark comments
    return Options(**{key: _convert_value(key, section[key]) for key in keys})


def _convert_value(key: str, value: object) -> Any:
    try:
        value_type = type(Options._field_defaults[key])
        return _BOOLEANS[str(value).lower()] if value_type is bool else value_type(value)
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"precheck.{key} = {value!r} is not a valid setting") from None
