"""Templates for the briefs that the planner reads."""

from importlib.resources import files

from crew.errors import CrewError, ExitCode

KINDS = ("tests", "refactor", "extract", "research")


def read_template(kind: str) -> str:
    if kind not in KINDS:
        raise CrewError(
            f"Unknown brief template {kind!r}.", f"Choose from {', '.join(KINDS)}.", ExitCode.USAGE
        )
    return files(__name__).joinpath(f"{kind}.md").read_text(encoding="utf-8")
