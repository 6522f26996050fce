"""Lists a workspace's skills and pending proposals."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from crew.settings.schema import Settings
from crew.skills import proposals
from crew.skills.catalog import load_catalog
from crew.text import to_one_line


@dataclass(frozen=True, slots=True)
class SkillSummary:
    name: str
    description: str
    characters: int
    rationale: str = ""

    def __str__(self) -> str:
        description = to_one_line(self.description, 300)
        return f"{to_one_line(self.name)} ({self.characters:,} characters): {description}"


@dataclass(frozen=True, slots=True)
class SkillListing:
    skills: list[SkillSummary]
    broken: dict[str, str]
    proposals: list[SkillSummary]

    def format_lines(self) -> Iterator[str]:
        """Yield the proposals, then the invalid skills, then the valid ones."""
        for proposal in self.proposals:
            yield f"PROPOSED {proposal}"
            yield f"  Why: {to_one_line(proposal.rationale, 300)}"
            path = f".crew/{proposals.PROPOSALS_DIRECTORY}/{proposal.name}/SKILL.md"
            yield f"  Read {path}, then approve-skill or reject-skill."
        for name, error in self.broken.items():
            yield f"BROKEN {to_one_line(name)}: {to_one_line(error, 600)}"
        yield from map(str, self.skills)
        if not self.skills:
            yield "There are no skills. To add one, create .claude/skills/NAME/SKILL.md."


def read_skill_listing(workspace: Path, settings: Settings) -> SkillListing:
    catalog, pending = load_catalog(workspace, settings), proposals.list_pending(workspace)
    return SkillListing(
        [SkillSummary(skill.name, skill.description, len(skill.body)) for skill in catalog.skills.values()],
        catalog.broken,
        [SkillSummary(item.name, item.description, len(item.body), item.rationale) for item in pending],
    )
