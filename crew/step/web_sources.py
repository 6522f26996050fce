"""Stores a step's web sources in `.crew/web/`."""

from collections.abc import Sequence
from pathlib import Path

from pydantic_core import to_json

from crew.atomic import write_atomically
from crew.step.models import WebSource
from crew.workspace.state_directory import ensure_state_directory, make_file_name


def save_web_sources(workspace: Path, step_key: str, sources: Sequence[WebSource]) -> None:
    file = ensure_state_directory(workspace, "web") / f"step_{make_file_name(step_key)}.json"
    write_atomically(file, to_json({"version": 1, "sources": sources}))
