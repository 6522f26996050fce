"""CREW_HOME: the per-user directory for the config, the embedded programs and their data."""

import os
from pathlib import Path
from urllib.parse import quote


def get_crew_home() -> Path:
    return Path(os.path.expanduser(os.environ.get("CREW_HOME") or "~/.localcrew")).absolute()


def ensure_home_directory(*parts: str) -> Path:
    """Return the subdirectory `parts` of CREW_HOME, creating it with mode 0700 if it is missing."""
    directory = get_crew_home()
    if (requested := directory.joinpath(*parts)).is_dir():
        return requested
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    for part in parts:
        directory /= part
        directory.mkdir(mode=0o700, exist_ok=True)
    return directory


def get_user_config() -> Path:
    return get_crew_home() / "config.toml"


def get_supervisor_marker(supervisor_id: str) -> Path:
    """Return the marker file that exists while this `crew worker` supervisor uses CREW_HOME."""
    return ensure_home_directory("run") / f"{quote(supervisor_id, safe='')}.seat"
