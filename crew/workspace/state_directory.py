"""Paths in `.crew/`, the state directory. A repository is untrusted, so no symlink in it is followed."""

import hashlib
import json
import os
import re
from pathlib import Path

from crew.atomic import write_atomically
from crew.errors import CrewError

STATE_DIRECTORY = ".crew"
IGNORE_ALL = b"*\n"


def ensure_state_directory(workspace: Path, *parts: str) -> Path:
    """Return `.crew/` or its subdirectory `parts`, and create it if it is missing."""
    directory = get_state_path(workspace, *parts)
    if not os.path.lexists(ignore := f"{workspace}/{STATE_DIRECTORY}/.gitignore"):
        (workspace / STATE_DIRECTORY).mkdir(mode=0o700, exist_ok=True)  # it will hold copies of private files
        write_atomically(Path(ignore), IGNORE_ALL, durable=True)
    if not directory.is_dir():
        directory.mkdir(parents=True, exist_ok=True)
    return directory


def get_state_path(workspace: Path, *parts: str) -> Path:
    """Return the path `parts` in `.crew/`, verified to contain no symlink. Create nothing."""
    path = os.fspath(workspace)
    for part in (STATE_DIRECTORY, *parts):
        if part in ("", ".", "..") or "/" in part or "\0" in part:
            remediation = f"Move {workspace / STATE_DIRECTORY} away."
            raise CrewError(f"{part!r} is not a name in {STATE_DIRECTORY}/.", remediation)
        if os.path.islink(path := f"{path}/{part}"):
            cause = f"{path} is a symlink, and LocalCrew keeps its records only in the workspace itself."
            raise CrewError(cause, "Remove the symlink, then try again.")
    return workspace.joinpath(STATE_DIRECTORY, *parts)


def store_plan(workspace: Path, text: bytes, prefix: str = "") -> Path:
    """Store `text` under its hash, so that a later plan never replaces that of a resumable run."""
    name = f"{prefix}{hashlib.sha256(text).hexdigest()[:12]}.json"
    file = ensure_state_directory(workspace, "plans") / name
    write_atomically(file, text, durable=True)
    return file


def make_file_name(step_key: str) -> str:
    """Return a short, readable name for `step_key` that is unique on a case-insensitive file system too."""
    if re.fullmatch(r"-?[0-9]{1,40}", step_key):
        return step_key
    readable = re.sub(r"[^A-Za-z0-9.]+", "_", step_key)[:80].lstrip(".")
    return f"{readable}-{hashlib.sha256(os.fsencode(step_key)).hexdigest()[:16]}"


def require_version(record: bytes, max_version: int, file: Path) -> None:
    """Reject a JSON `record` newer than `max_version`. Malformed records are left to the caller."""
    try:
        version = json.loads(record)["version"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return
    if isinstance(version, int) and version > max_version:
        cause = f"{file} has format version {version}, and this LocalCrew reads up to version {max_version}."
        raise CrewError(cause, "Upgrade LocalCrew.")
