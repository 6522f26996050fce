"""The `brief`, `schema` and `plan` commands."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from crew.cli.options import AsJson, Engines, open_workspace, split_names
from crew.cli.output import print_json, print_line, print_result


def print_brief(
    kind: Annotated[str, Argument(metavar="KIND", help="tests, refactor, extract or research.")],
) -> None:
    """Print a template for a brief."""
    from crew.plan.briefs import read_template

    print_line(read_template(kind).rstrip("\n"))


def print_schema() -> None:
    """Print the JSON Schema of a plan."""
    from crew.plan.schema import Plan

    print_json(Plan.model_json_schema())


def generate_plan(
    context: Context,
    brief: Annotated[Path, Option(metavar="FILE", help="The description of the task.")],
    workspace: Annotated[Path, Option(metavar="DIR", help="The workspace.")] = Path(),
    out: Annotated[
        Path | None, Option("--out", "--plan", metavar="FILE", help="The output file. Default: plan.json.")
    ] = None,
    engines: Engines = "",
    as_json: AsJson = False,
) -> None:
    """Have the manager generate a plan from a brief."""
    from crew.runs.planning import make_plan

    notify = partial(print_line, error=True)
    result = make_plan(open_workspace(context, workspace), brief, out, split_names(engines), notify)
    backup = f" The previous plan is in {result.backup}." if result.backup else ""
    arguments = ["--workspace", str(workspace)] if workspace != Path() else []
    arguments += ["--plan", str(out)] if out else []
    command = shlex.join(["crew", "run", *arguments, "--plan-sha", result.sha[:12]])
    text = f"{result.summary}\n\nWrote {result.file}.{backup}\nReview it, then: {command}"
    print_result(as_json, result, text)
