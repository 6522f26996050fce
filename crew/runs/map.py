"""Builds a plan file from the options of `crew map`. The user's plan.json is never modified."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from crew.config_parsing import parse_json, read_text
from crew.context import WorkspaceContext
from crew.errors import CrewError
from crew.plan.errors import PlanError
from crew.plan.load import MAX_PLAN_BYTES
from crew.plan.map_plan import MapRequest, build_map_plan, save_map_plan
from crew.plan.placeholders import has_placeholder
from crew.workspace.globs import is_glob
from crew.workspace.listing import match_globs


@contextmanager
def stage_map_plan(
    workspace_context: WorkspaceContext, request: MapRequest, schema_file: Path | None
) -> Iterator[Path]:
    """Yield the stored plan's path. Delete a new plan if the block raises PlanError."""
    workspace = workspace_context.workspace
    excluded = workspace_context.list_own_files(workspace / "plan.json")
    excluded |= _list_shared_context(request, workspace)
    if schema_file:
        file = workspace_context.resolve_file(schema_file)
        schema = parse_json(read_text(file, "schema", MAX_PLAN_BYTES), str(file))
        if not isinstance(schema, dict):
            raise CrewError(f"{file} is not a JSON Schema.", 'Begin with {"type": "object", ...}.')
        request = replace(request, schema=schema)
        excluded |= workspace_context.list_own_files(file)
    plan_file, is_new = save_map_plan(build_map_plan(request, excluded), workspace)
    try:
        yield plan_file
    except PlanError as error:
        if is_new:
            plan_file.unlink(missing_ok=True)
        cause = PlanError("The generated plan failed pre-flight:", error.issues).cause
        raise CrewError(cause, "Correct the command and try again. Nothing was changed.") from None


def _list_shared_context(request: MapRequest, workspace: Path) -> set[str]:
    """Return the context files to exclude from the items. A glob that covers every item excludes none."""
    entries = [entry for entry in request.context if not has_placeholder(entry)]
    matched = set(match_globs(workspace, [entry for entry in entries if is_glob(entry)]))
    if matched and matched.issuperset(match_globs(workspace, request.globs)):
        matched = set()
    return matched.union(entry for entry in entries if not is_glob(entry))
