"""The plan that `crew map` generates: one instruction over many files, and an optional collect step."""

import itertools
import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from crew.atomic import write_atomically
from crew.errors import CrewError, ExitCode
from crew.text import to_one_line
from crew.workspace.globs import escape_glob
from crew.workspace.listing import select_matches
from crew.workspace.paths import clean_path
from crew.workspace.state_directory import ensure_state_directory, get_state_path

DEFAULT_OUTPUT_DIRECTORY = "extracted/"
_FORMATS = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}


@dataclass(frozen=True, slots=True)
class MapRequest:
    instruction: str
    globs: tuple[str, ...]
    to: str | None = None
    schema: dict[str, Any] | None = None
    checks: tuple[str, ...] = ()
    final_checks: tuple[str, ...] = ()
    collect: str | None = None
    containing: str | None = None
    context: tuple[str, ...] = ()
    split: bool = False
    audit: float = 1
    allow: tuple[str, ...] = ()
    encoding: str | None = None


def build_map_plan(request: MapRequest, excluded_paths: Collection[str] = ()) -> dict[str, Any]:
    _validate_request(request)
    target = _get_target(request)
    excluded = sorted(map(clean_path, {*excluded_paths, *filter(None, [request.collect])}))
    exclusions = [f"!{escape_glob(path)}" for path in sorted(select_matches(excluded, request.globs))]
    optional = {
        "containing": request.containing,
        "split": request.split,
        "encoding": request.encoding,
        "acceptance_checks": list(request.checks),
        "allow": list(request.allow),
    }
    step: dict[str, Any] = {
        "id": 1,
        "title": target,
        "instructions": request.instruction,
        "for_each": [*request.globs, *exclusions],
        "context_files": ["{{item}}", *request.context],
        "target_files": [target],
    }
    step |= {key: value for key, value in optional.items() if value}
    step |= {"audit": request.audit} if request.audit < 1 else {}
    step |= {"output_schema": request.schema} if request.schema is not None else {}
    steps = [step, _build_collect_step(request.collect)] if request.collect else [step]
    final = {"final_checks": list(request.final_checks)} if request.final_checks else {}
    return {"task": to_one_line(request.instruction), "steps": steps} | final


def save_map_plan(plan: dict[str, Any], workspace: Path) -> tuple[Path, bool]:
    """Return the plan's file and whether it is new. Existing files are never overwritten."""
    data = f"{json.dumps(plan, indent=2, ensure_ascii=False)}\n".encode(errors="replace")
    ensure_state_directory(workspace)
    files = (get_state_path(workspace, f"map-{number}.json") for number in itertools.count(1))
    file = next(file for file in files if not file.exists() or file.read_bytes() == data)
    if is_new := not file.exists():
        write_atomically(file, data, durable=True)
    return file, is_new


def _validate_request(request: MapRequest) -> None:
    if not request.instruction.strip():
        raise CrewError("The instruction is empty.", "Say what to do with each file.", ExitCode.USAGE)
    if not request.checks and request.schema is None:
        remediation = "Pass --check a command that fails on invalid output, or --schema a JSON Schema."
        raise CrewError("crew map needs --check or --schema.", remediation, ExitCode.USAGE)
    if request.split and clean_path(_get_target(request)) == "{{item}}":
        raise CrewError("--split cannot change a file in place.", "Specify --to.", ExitCode.USAGE)


def _get_target(request: MapRequest) -> str:
    is_data = request.schema is not None or bool(request.collect)
    target = request.to or (DEFAULT_OUTPUT_DIRECTORY if is_data else "{{item}}")
    return target + ("{{slug}}.json" if is_data else "{{item}}") if target.endswith("/") else target


def _build_collect_step(file: str) -> dict[str, Any]:
    if not (collect := _FORMATS.get(PurePosixPath(file).suffix.lower())):
        raise CrewError(f"--collect cannot write {file}.", "Name a .csv or a .jsonl file.", ExitCode.USAGE)
    step = {"id": 2, "title": f"Collect {file}", "depends_on": [1]}
    return step | {"collect": collect, "target_files": [file]}
