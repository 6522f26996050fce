"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from crew.context import WorkspaceContext


def open_workspace(context: Context, directory: Path = Path()) -> WorkspaceContext:
    """Combine `directory` with the global --config, which the root command stores in `context.obj`."""
    return WorkspaceContext(directory, context.obj)


def split_names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())


CWD: Any = "."  # the default of Workspace, whose callback converts it
Workspace = Annotated[
    WorkspaceContext,
    Option("--workspace", metavar="DIR", parser=Path, callback=open_workspace, help="The workspace."),
]
PlanFile = Annotated[
    Path | None, Option(metavar="FILE", help="The plan. Default: the continued run's, or plan.json.")
]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Steps = Annotated[list[str] | None, Option(metavar="N", help="Only this step or item (N:path). Repeatable.")]
OneStep = Annotated[str, Option(metavar="N", help="The step or item (N:path).")]
Engines = Annotated[str, Option(metavar="A,B", help="Use only these engines.")]
NoAudit = Annotated[bool, Option("--no-audit", help="Verify steps by their checks only.")]
Fresh = Annotated[bool, Option("--fresh", help="Rerun steps that have a valid receipt.")]
Sample = Annotated[int | None, Option(metavar="N", min=1, help="Run N items, and estimate the rest.")]
DryRun = Annotated[bool, Option("--dry-run", help="Validate and summarise the plan; call no model.")]
AgentChecks = Annotated[
    list[str] | None,
    Option(metavar="CMD", help="A check for the agent's changes; without one it is read-only. Repeatable."),
]
AgentTargets = Annotated[
    list[str] | None,
    Option(metavar="GLOB", help="Files that the agent may change. Default: all except tests. Repeatable."),
]
