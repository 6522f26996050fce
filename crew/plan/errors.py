"""Plan validation errors, aggregated into one exception."""

from collections.abc import Iterable
from dataclasses import dataclass

from crew.errors import CrewError
from crew.text import escape_invisible

MAX_LINES = 60
MAX_LINE_CHARS = 500


@dataclass(frozen=True, slots=True)
class PlanIssue:
    location: str  # "step 3", "final_checks"; empty for the plan as a whole
    message: str
    kind: str = ""  # issues with the same location and kind are reported on one line


class PlanError(CrewError):
    def __init__(self, heading: str, issues: Iterable[PlanIssue]) -> None:
        self.heading = heading
        self.issues = tuple(dict.fromkeys(issues))
        grouped: dict[str, dict[str, list[PlanIssue]]] = {}
        for issue in self.issues:
            grouped.setdefault(issue.location, {}).setdefault(issue.kind or issue.message, []).append(issue)
        groups = [group for kinds in grouped.values() for group in kinds.values()]
        lines = [_format_group(group) for group in groups[:MAX_LINES]]
        if len(groups) > MAX_LINES:
            lines.append(f"  ... and {len(groups) - MAX_LINES:,} more")
        super().__init__("\n".join([heading, *lines]), "Correct the plan and try again. Nothing was changed.")


def _format_group(group: list[PlanIssue]) -> str:
    first = group[0]
    message = escape_invisible(first.message, MAX_LINE_CHARS)
    others = f" (and {len(group) - 1:,} more like it)" if len(group) > 1 else ""
    return f"  {first.location}{': ' if first.location else ''}{message}{others}"
