"""Plan validation that needs neither the workspace nor the settings."""

import json
import re
from collections.abc import Iterator, Sequence, Set
from difflib import get_close_matches

from crew.plan.check_rules import find_check_errors
from crew.plan.errors import PlanIssue
from crew.plan.output_schema import find_schema_error
from crew.plan.placeholders import ItemValues, has_placeholder
from crew.plan.schema import PlanCheck, PlanStep
from crew.workspace.globs import is_glob
from crew.workspace.paths import PathError, clean_path, normalise_path, validate_unprotected

_PLACEHOLDER = re.compile(r"\{\{ *(\w+) *\}\}")


def find_static_issues(
    steps: Sequence[PlanStep], final_checks: Sequence[str | PlanCheck], unparsed_ids: Set[int] = frozenset()
) -> Iterator[PlanIssue]:
    """`unparsed_ids` are the ids of steps too malformed to be in `steps`."""
    ids, earlier = {step.id for step in steps}, set(unparsed_ids)
    for step in steps:
        messages = [*_find_missing_keys(step), *_find_key_conflicts(step), *_find_path_errors(step)]
        for check in step.acceptance_checks:
            messages += find_check_errors(check, for_each=step.for_each is not None)
        for step_id in step.depends_on:
            if step_id not in earlier:
                reason = "does not come before this step" if step_id in ids else "is not the id of any step"
                messages.append(f"depends_on: {step_id} {reason}")
        if step.output_schema is not None and (error := find_schema_error(json.dumps(step.output_schema))):
            messages.append(f"output_schema: {error}")
        earlier.add(step.id)
        yield from (PlanIssue(f"step {step.id}", message) for message in messages)
    for check in final_checks:
        messages = find_check_errors(check, for_each=False)
        yield from (PlanIssue("final_checks", message) for message in messages)


def has_invalid_paths(step: PlanStep) -> bool:
    return any(_find_path_errors(step))


def _find_missing_keys(step: PlanStep) -> Iterator[str]:
    if not step.writes and not step.tools:
        yield "has no target_files; name the files that it writes"
    if (step.target_files or step.tools) and not step.collect and not step.instructions.strip():
        yield "has no instructions"
    if not (step.acceptance_checks or step.collect or step.is_question) and step.output_schema is None:
        yield "has no acceptance_checks; give a command that fails on wrong output, or an output_schema"
    if step.for_each is not None and all(glob.startswith("!") for glob in step.globs):
        yield "for_each needs a glob that selects files"
    for key in ("collect", "reduce"):
        if getattr(step, key) and not (step.context_files or step.collects_dependencies):
            yield f"{key} needs context_files to work on"
    if step.must_fail_without and not step.acceptance_checks:
        yield "must_fail_without needs acceptance_checks"


def _find_key_conflicts(step: PlanStep) -> Iterator[str]:
    if step.for_each is None:
        dependent_keys = {"containing": step.containing, "split": step.split, "audit": step.audit < 1}
        yield from (f"{key} needs a for_each" for key, value in dependent_keys.items() if value)
    if step.split and "{{item}}" not in map(clean_path, step.context_files):
        yield 'split needs "{{item}}" among the context_files'
    if step.split and "{{item}}" in map(clean_path, step.target_files):
        yield 'split cannot change a file in place; give a target other than "{{item}}"'
    if step.collect and (step.reduce or step.split or step.output_schema or step.web_queries):
        yield "collect uses no model, so it does not go with reduce, split, output_schema or web_queries"
    if step.split and (step.reduce or step.delete_files or step.rename_files):
        yield "split does not go with reduce, delete_files or rename_files; use a later step for those"
    if (step.collect or step.output_schema is not None) and len(step.target_files) != 1:
        yield f"a step with {'collect' if step.collect else 'an output_schema'} has exactly one target"
    removed = [*map(clean_path, step.delete_files), *(clean_path(move.source) for move in step.rename_files)]
    for path in sorted(set(removed).intersection(map(clean_path, step.target_files))):
        yield f"{path!r} is a target, and is also deleted or renamed away"
    moved_paths = [clean_path(path) for path in (*step.delete_files, *step.renamed_paths)]
    if len(set(moved_paths)) < len(moved_paths):
        yield "names one file twice among its deletes and renames; use a step for each move"
    yield from _find_tool_conflicts(step)


def _find_tool_conflicts(step: PlanStep) -> Iterator[str]:
    for key in ("collect", "reduce", "split", "output_schema", "delete_files", "rename_files"):
        if step.tools and getattr(step, key) != PlanStep.model_fields[key].default:
            yield f"tools do not go with {key}; use another step for that"
    if step.target_globs and all(glob.startswith("!") for glob in step.target_globs):
        yield "target_files has only globs that exclude; add one that selects files"


def _find_path_errors(step: PlanStep) -> Iterator[str]:
    paths_by_key = {
        "for_each": step.globs,
        "context_files": step.context_files,
        "must_fail_without": [step.must_fail_without] if step.must_fail_without else [],
        "target_files": step.target_files,
        "delete_files": step.delete_files,
        "rename_files": step.renamed_paths,
    }
    for key, paths in paths_by_key.items():
        for path in paths:
            try:
                _validate_path(key, path, step)
            except PathError as error:
                yield f"{key}: {error}"


def _validate_path(key: str, path: str, step: PlanStep) -> None:
    may_be_glob = key in ("for_each", "context_files") or (key == "target_files" and bool(step.tools))
    normalise_path(path.removeprefix("!") if may_be_glob else path)
    if key in ("target_files", "delete_files", "rename_files") and not (may_be_glob and path.startswith("!")):
        validate_unprotected(path, path)
        if path.endswith("/"):
            raise PathError(path, "names a directory; name each file")
    if "*" in path and not may_be_glob:
        raise PathError(path, "is a glob; name each file, or use for_each")
    if "\\" in path and not (may_be_glob and is_glob(path) and "/" in path):
        raise PathError(path, "has a backslash; separate directories with /")
    if has_placeholder(path) and (step.for_each is None or key == "for_each"):
        raise PathError(path, "has a placeholder, which only a for_each fills in")
    for braced in _PLACEHOLDER.finditer(path) if step.for_each is not None else ():
        if not has_placeholder(braced[0]):
            names = get_close_matches(braced[1].lower(), ItemValues._fields, 1) or ItemValues._fields
            choices = ", ".join("{{" + name + "}}" for name in names)
            raise PathError(path, f"has the unknown {braced[0]}; use {choices}")
