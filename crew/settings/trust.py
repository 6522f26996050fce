"""The allowlist of settings for a workspace's crew.toml, which is untrusted input."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from crew.errors import CrewError
from crew.home import get_user_config
from crew.settings.layers import Key, Layer, make_absolute
from crew.settings.schema import SECTIONS

_REPLY = "timeout temperature reply_format max_tokens plan_max_tokens audit_max_tokens execute_max_tokens"
_ALLOWED_KEYS = {
    "intern": _REPLY,
    "manager": _REPLY,
    "searxng": "timeout max_results page_chars max_queries_per_step max_fetch_top max_page_bytes",
    "skills": "dirs max_skill_chars max_per_step auto_propose propose_attempt_chars propose_max_tokens",
    "run": "max_step_retries max_transport_retries check_timeout context_char_budget audit_file_char_budget "
    "samples self_audit max_paid_tokens allowed_check_binaries",
    "agent": "max_turns max_tokens max_output_chars tool_timeout on_demand constrained",
    "checks": "parallel",
}
WORKSPACE_KEYS = {(section, name) for section, names in _ALLOWED_KEYS.items() for name in names.split()}

# These limit the user's spending and CPU use.
ONLY_LOWERED = {("run", "max_paid_tokens"), ("checks", "parallel")}
_SKILL_DIRECTORIES = ("skills", "dirs")
_CHECK_PROGRAMS = ("run", "allowed_check_binaries")


def restrict_layer(layer: Layer, below: Layer, workspace: Path) -> Layer:
    """Reject forbidden keys in `layer`, and cap its limits at those of `below`. Unknown keys pass through."""
    rejected = [".".join(key) for key in layer if _is_setting(key) and key not in WORKSPACE_KEYS]
    if _SKILL_DIRECTORIES in layer and _has_outside_path(layer[_SKILL_DIRECTORIES].value, workspace):
        rejected.append("skills.dirs to a directory outside the workspace")
    if rejected:
        raise CrewError(
            f"{workspace / 'crew.toml'} may not set {', '.join(rejected[:10])}: "
            "a workspace's file could have come from anyone.",
            f"If these settings are yours, move them to {get_user_config()}, or pass the file as --config.",
        )
    restricted = dict(layer)
    for key in ONLY_LOWERED & layer.keys():
        default = SECTIONS[key[0]].model_fields[key[1]].get_default(call_default_factory=True)
        limit_value = below[key].value if key in below else default
        if type(layer[key].value) is not int:
            restricted[key] = replace(layer[key], value=None)  # validation would take "9" or 9.0 for 9
        elif not isinstance(limit_value, int) or layer[key].value > limit_value:
            del restricted[key]
    if _CHECK_PROGRAMS in layer and _CHECK_PROGRAMS in below:
        # The default list has interpreters, so an addition to it grants nothing. The user's own is a limit.
        requested, permitted = layer[_CHECK_PROGRAMS], below[_CHECK_PROGRAMS].value
        if isinstance(requested.value, list) and isinstance(permitted, list):
            programs = [program for program in requested.value if program in permitted]
            restricted[_CHECK_PROGRAMS] = replace(requested, value=programs)
    return restricted


def _is_setting(key: Key) -> bool:
    return key[0] == "engines" or (key[0] in SECTIONS and key[1] in SECTIONS[key[0]].model_fields)


def _has_outside_path(directories: Any, workspace: Path) -> bool:
    texts = [text for text in directories if isinstance(text, str)] if isinstance(directories, list) else []
    paths = (make_absolute(text, workspace).replace("{workspace}", str(workspace)) for text in texts)
    # Test the path both unresolved and resolved: the catalog trusts one that is literally outside.
    return any(
        not Path(resolve(path)).is_relative_to(resolve(workspace))
        for path in paths
        if path and "\0" not in path
        for resolve in (os.path.abspath, os.path.realpath)
    )
