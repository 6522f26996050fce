"""The `map` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from crew.cli.options import CWD, AsJson, DryRun, Engines, Fresh, NoAudit, Sample, Workspace, split_names
from crew.cli.output import print_line
from crew.cli.running import execute_request, print_dry_run
from crew.plan.step import Allowance
from crew.runs.request import RunMode, RunRequest

_TO_HELP = (
    "Each file's output, such as tests/test_{{name}} or directory/. "
    "Default: the file itself, or extracted/ with --schema or --collect."
)


def map_files(
    instruction: Annotated[str, Argument(help="The instruction for each file.")],
    each: Annotated[list[str], Option(metavar="GLOB", help="The files, quoted; ! excludes. Repeatable.")],
    to: Annotated[str | None, Option(metavar="PATTERN", help=_TO_HELP)] = None,
    schema: Annotated[Path | None, Option(metavar="FILE", help="A JSON Schema for each output.")] = None,
    check: Annotated[list[str] | None, Option(metavar="CMD", help="A check per file. Repeatable.")] = None,
    final_check: Annotated[
        list[str] | None, Option(metavar="CMD", help="A check to run after all files. Repeatable.")
    ] = None,
    collect: Annotated[
        str | None, Option(metavar="FILE", help="Merge the JSON outputs into this .csv or .jsonl file.")
    ] = None,
    containing: Annotated[str | None, Option(metavar="REGEX", help="Only files whose text matches.")] = None,
    context: Annotated[
        list[str] | None, Option(metavar="FILE", help="Add this file to every prompt. Repeatable.")
    ] = None,
    split: Annotated[bool, Option("--split", help="Process a long document in parts.")] = False,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The encoding of inputs that are not UTF-8, such as cp1252.")
    ] = None,
    audit: Annotated[
        float, Option(metavar="SHARE", min=0, max=1, help="Audit this fraction, and every retried file.")
    ] = 1,
    allow: Annotated[
        list[Allowance] | None,
        Option(metavar="KIND", help="Accept deletions, or suppressions such as noqa. Repeatable."),
    ] = None,
    no_audit: NoAudit = False,
    sample: Sample = None,
    dry_run: DryRun = False,
    fresh: Fresh = False,
    retry: Annotated[bool, Option("--retry", help="Rerun unfinished items with this instruction.")] = False,
    engines: Engines = "",
    workspace_context: Workspace = CWD,
    as_json: AsJson = False,
) -> None:
    """Apply one instruction to many files, without a planner."""
    from crew.plan.map_plan import MapRequest
    from crew.runs.map import stage_map_plan

    map_request = MapRequest(
        instruction,
        tuple(each),
        to=to,
        checks=tuple(check or ()),
        final_checks=tuple(final_check or ()),
        collect=collect,
        containing=containing,
        context=tuple(context or ()),
        split=split,
        encoding=encoding,
        audit=audit,
        allow=tuple(allow or ()),
    )
    with stage_map_plan(workspace_context, map_request, schema) as file:
        mode, pool = RunMode.RETRY if retry else RunMode.NEW, split_names(engines)
        request = RunRequest(mode, file, sample=sample, audit=not no_audit, fresh=fresh, engines=pool)
        (print_dry_run if dry_run else execute_request)(workspace_context, request, as_json)
    if not as_json:
        print_line(f"It is saved as {file.relative_to(workspace_context.workspace)}.")
