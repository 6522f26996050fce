"""Identifies this exact code, so that processes of different versions never share a run."""

import hashlib
from functools import cache
from pathlib import Path

from crew import __version__


@cache
def get_build_id() -> str:
    """Return the version and a digest of the source, since installs from git share a version number."""
    root = Path(__file__).parent.parent
    digest = hashlib.sha256()
    for package in ("crew", "tasks", "workers"):
        files = (file for file in (root / package).rglob("*") if file.suffix in (".py", ".lua"))
        for file in sorted(files):
            digest.update(file.read_bytes())
    return f"{__version__}+{digest.hexdigest()[:8]}"
