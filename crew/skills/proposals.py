"""Stores proposed skills in `.crew/skill_proposals` until they are approved or rejected."""

import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from crew.atomic import write_atomically
from crew.errors import CrewError
from crew.skills.catalog import parse_front_matter_value, read_skill_file
from crew.skills.proposer import MAX_NAME_CHARS, Proposal
from crew.workspace.paths import PathError, resolve_read_path
from crew.workspace.state_directory import ensure_state_directory, get_state_path

PROPOSALS_DIRECTORY = "skill_proposals"
_NAME_PATTERN = re.compile(rf"[a-z0-9][a-z0-9-]{{0,{MAX_NAME_CHARS - 1}}}")


def save_proposal(workspace: Path, proposal: Proposal) -> Path:
    """Write `proposal`, replacing a pending one of the same name, and return its file."""
    _resolve_file(workspace, proposal.name)  # validates the name before any directory is created
    file = ensure_state_directory(workspace, PROPOSALS_DIRECTORY, proposal.name) / "SKILL.md"
    text = (
        f"---\nname: {_quote_yaml(proposal.name)}\ndescription: {_quote_yaml(proposal.description)}\n"
        f"metadata:\n  rationale: {_quote_yaml(proposal.rationale)}\n---\n\n{proposal.body.strip()}\n"
    )
    write_atomically(file, text.encode(errors="replace"))
    return file


def list_pending(workspace: Path) -> list[Proposal]:
    proposals = []
    for name in _list_names(workspace):
        with suppress(CrewError):  # an invalid proposal is reported when it is approved
            front_matter, body = read_skill_file(_resolve_file(workspace, name))
            rationale = parse_front_matter_value(front_matter, "rationale", "  ")
            description = parse_front_matter_value(front_matter, "description")
            proposals.append(Proposal(name, description, body, rationale))
    return proposals


def approve_proposal(workspace: Path, name: str, *, force: bool) -> Path:
    """Move the proposal, including manual edits, to `.claude/skills` and return its new file."""
    source = _require_pending_file(workspace, name)
    read_skill_file(source)
    try:
        directory = resolve_read_path(workspace, f".claude/skills/{name}")
        if directory.exists() and not force:
            raise CrewError(f"There is already a skill named {name}.", "Add --force to replace it.")
        directory.mkdir(parents=True, exist_ok=True)
        write_atomically(directory / "SKILL.md", source.read_bytes(), durable=True)
    except (PathError, OSError) as error:
        cause = f"The skill {name} cannot be written to .claude/skills: {error}."
        raise CrewError(cause, "Make .claude/skills a writable directory inside the workspace.") from None
    shutil.rmtree(source.parent)
    return directory / "SKILL.md"


def reject_proposal(workspace: Path, name: str) -> None:
    shutil.rmtree(_require_pending_file(workspace, name).parent)


def _list_names(workspace: Path) -> list[str]:
    files = get_state_path(workspace, PROPOSALS_DIRECTORY).glob("*/SKILL.md")
    return sorted(file.parent.name for file in files)


def _require_pending_file(workspace: Path, name: str) -> Path:
    file = _resolve_file(workspace, name)
    if not os.path.isfile(file):
        names = ", ".join(_list_names(workspace))
        remediation = f"Pending proposals: {names}." if names else "Request one: crew propose-skill --step N"
        raise CrewError(f"No proposal named {name} is pending.", remediation)
    return file


def _resolve_file(workspace: Path, name: str) -> Path:
    if not _NAME_PATTERN.fullmatch(name):
        remediation = f"Use at most {MAX_NAME_CHARS} lower-case letters, digits and hyphens."
        raise CrewError(f"{name[:80]!r} is not a valid skill name.", remediation)
    return get_state_path(workspace, PROPOSALS_DIRECTORY, name, "SKILL.md")


def _quote_yaml(text: str) -> str:
    """Quote `text` as one YAML line without `---`, which some readers take as the end of the front matter."""
    line = "".join(filter(str.isprintable, " ".join(text.split())))
    return json.dumps(line, ensure_ascii=False).replace("---", r"--\u002d")
