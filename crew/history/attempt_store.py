"""Stored attempts of a failed or retried step, for `crew apply` and skill proposals."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from crew.atomic import write_atomically
from crew.plan.step import Step
from crew.step.models import Attempt, Inputs
from crew.workflow.codec import decode_json, encode_json
from crew.workspace.state_directory import ensure_state_directory, get_state_path, make_file_name


@dataclass(frozen=True, slots=True)
class AttemptArchive:
    step: Step
    inputs: Inputs
    attempts: tuple[Attempt, ...]
    version: Literal[1] = 1


def save_attempts(workspace: Path, run_id: str, archive: AttemptArchive) -> None:
    directory = ensure_state_directory(workspace, "runs", run_id, "attempts")
    write_atomically(directory / f"{make_file_name(archive.step.key)}.json", encode_json(archive))


def load_attempts(workspace: Path, run_id: str, key: str) -> AttemptArchive | None:
    file = get_state_path(workspace, "runs", run_id, "attempts", f"{make_file_name(key)}.json")
    try:
        return decode_json(AttemptArchive, file.read_bytes())
    except (FileNotFoundError, ValidationError):  # a power loss may have truncated it
        return None
