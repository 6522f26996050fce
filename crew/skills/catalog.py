"""Loads skills from Claude Code's `<directory>/<name>/SKILL.md` files."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from crew.config_parsing import read_text
from crew.errors import CrewError
from crew.settings.schema import Settings
from crew.step.models import Skill
from crew.workspace.secrets.discovery import get_masker

MAX_SKILL_BYTES = 1 << 20
MAX_FRONT_MATTER_CHARS = 16_000
MAX_DESCRIPTION_CHARS = 1024

_FENCE = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Catalog:
    skills: dict[str, Skill] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)  # error message by skill name


def load_catalog(workspace: Path, settings: Settings) -> Catalog:
    """Load each skill under its directory's name. On a duplicate, the earlier `skills.dirs` entry wins."""
    catalog = Catalog()
    root = Path(os.path.abspath(workspace))
    for pattern in settings.skills.dirs:
        expanded = os.path.expanduser(pattern).replace("{workspace}", str(root))
        directory = Path(os.path.abspath(root / expanded))
        for file in sorted(directory.glob("*/[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]")):
            name = file.parent.name
            if name in catalog.skills or name in catalog.broken:
                continue
            try:
                if directory.is_relative_to(root) or directory.is_relative_to(root.resolve()):
                    _validate_link_target(file, root)
                skill, masker = _read_skill(file, settings.skills.max_skill_chars), get_masker(workspace)
                description, body = masker.mask_text(skill.description), masker.mask_text(skill.body)
                catalog.skills[name] = Skill(name, description, body)
            except CrewError as error:
                catalog.broken[name] = f"{error.cause} {error.remediation}"
    return catalog


def _validate_link_target(file: Path, workspace: Path) -> None:
    """Reject a symlink that could put a file outside `workspace`, or a `.env`, into a prompt."""
    target = Path(os.path.realpath(file))
    if not target.is_relative_to(workspace.resolve()) or target.suffix.lower() != ".md":
        raise CrewError(
            f"The skill {file} is a symlink whose target is not a Markdown file in the workspace.",
            "Copy the skill here, or add its real directory to skills.dirs in your own config.",
        )


def read_skill_file(file: Path) -> tuple[str, str]:
    """Return the front matter of `file`, which may be empty, and its body."""
    if not os.path.isfile(file):
        raise CrewError(f"The skill {file} is not a file.", "Replace it with one, or remove it.")
    text = read_text(file, "skill", MAX_SKILL_BYTES).lstrip()
    front_matter, body = "", text
    if _FENCE.match(text):
        parts = _FENCE.split(text, maxsplit=2)
        if len(parts) < 3 or len(parts[1]) > MAX_FRONT_MATTER_CHARS:
            cause = f"The front matter of {file} does not end within {MAX_FRONT_MATTER_CHARS:,} characters."
            raise CrewError(cause, "Close it with a line of ---.")
        _, front_matter, body = parts
    body = body.strip("\n").rstrip()
    if not body:
        raise CrewError(f"The skill {file} has no body.", "Write its text below the front matter.")
    return front_matter, body


def _read_skill(file: Path, max_chars: int) -> Skill:
    front_matter, body = read_skill_file(file)
    if len(body) > max_chars:
        cause = f"The skill {file} has {len(body):,} characters, and the limit is {max_chars:,}."
        raise CrewError(cause, "Shorten it, or raise skills.max_skill_chars.")
    first_paragraph = body.lstrip("# \n").split("\n\n")[0]
    description = parse_front_matter_value(front_matter, "description") or first_paragraph
    return Skill(file.parent.name, " ".join(description.split())[:MAX_DESCRIPTION_CHARS], body)


def parse_front_matter_value(front_matter: str, key: str, indent: str = "") -> str:
    """Parse only the value of `key`, so that invalid YAML under other keys is ignored."""
    value_pattern = rf"""(?im)^{indent}["']?{key}["']?[ \t]*:(.*(?:\n(?:{indent}[ \t].*|$))*)"""
    match = re.search(value_pattern, front_matter)
    text = match[1].strip() if match else ""
    if not text.startswith(("'", '"', ">", "|")):
        return text  # plain values such as `Use when: ...` or `issue #4` are invalid or truncated in YAML

    import yaml

    try:
        return str(yaml.load(f"{key}: {text}", yaml.BaseLoader)[key])
    except (yaml.YAMLError, RecursionError):
        return text.lstrip(">|-+")
