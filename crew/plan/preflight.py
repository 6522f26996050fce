"""Pre-flight: finds the errors that are certain to fail a plan, before any model call."""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import filterfalse
from pathlib import Path
from typing import TypedDict, Unpack

from crew.plan.budget import get_context_budget
from crew.plan.check_rules import get_command_line
from crew.plan.commands import parse_command
from crew.plan.errors import PlanError, PlanIssue
from crew.plan.expand import expand_plan
from crew.plan.file_rules import find_budget_error, find_file_errors
from crew.plan.items import select_items
from crew.plan.load import MalformedPlanError
from crew.plan.placeholders import has_placeholder
from crew.plan.rules import find_static_issues, has_invalid_paths
from crew.plan.schema import Plan, PlanCheck, PlanStep
from crew.plan.step import Step
from crew.plan.tool_rules import find_tool_errors
from crew.plan.tree import PathKind, ProjectedTree
from crew.settings.schema import Role, Settings
from crew.workspace.globs import is_glob
from crew.workspace.listing import match_globs
from crew.workspace.paths import PathError, clean_path, normalise_path


class _Options(TypedDict):
    skills: Mapping[str, int]  # sizes in characters
    search_path: str
    own_files: Collection[str]  # the plan and the config


def run_preflight(
    plan: Plan,
    steps: Sequence[Step],
    workspace: Path,
    settings: Settings,
    *,
    done: Collection[str] = (),
    **options: Unpack[_Options],
) -> None:
    """Raise PlanError with all the errors of `plan`. `done` holds the keys of completed steps."""
    validator = _PlanValidator(workspace, settings, frozenset(done), **options)
    expanded: dict[int, list[Step]] = {}
    for step in steps:
        expanded.setdefault(step.id, []).append(step)
    issues = list(find_static_issues(plan.steps, plan.final_checks))
    invalid = {issue.location for issue in issues}
    for planned in plan.steps:
        # A malformed path is already reported, and would be repeated for every item.
        has_valid_paths = f"step {planned.id}" not in invalid or not has_invalid_paths(planned)
        issues += validator.validate_step(planned, expanded.get(planned.id, []), has_valid_paths)
    issues += (PlanIssue("final_checks", text) for text in validator.find_program_errors(plan.final_checks))
    if issues:
        order = {f"step {planned.id}": position for position, planned in enumerate(plan.steps)}
        issues.sort(key=lambda issue: order.get(issue.location, len(order)))
        raise PlanError("The plan cannot succeed as it stands:", issues)


def add_preflight_errors(
    error: MalformedPlanError, workspace: Path, settings: Settings, **options: Unpack[_Options]
) -> PlanError:
    """Add the pre-flight errors of `error.partial_plan` to `error`, so that one edit can fix them all."""
    if (plan := error.partial_plan) is None:
        return error
    steps = expand_plan(plan, select_items(plan, workspace, options["own_files"], settings))
    try:
        run_preflight(plan, steps, workspace, settings, **options)
    except PlanError as preflight_error:
        return PlanError(error.heading, [*error.issues, *preflight_error.issues])
    return error


@dataclass
class _PlanValidator:
    workspace: Path
    settings: Settings
    done: frozenset[str]
    skills: Mapping[str, int]
    search_path: str
    own_files: Collection[str]

    def __post_init__(self) -> None:
        self.own_files = {clean_path(path).casefold() for path in self.own_files}
        self.tree = ProjectedTree(self.workspace)
        self.budgets = {role: get_context_budget(self.settings, role) for role in Role}
        self.on_path: dict[str, bool] = {}

    def validate_step(self, planned: PlanStep, steps: list[Step], has_valid_paths: bool) -> list[PlanIssue]:
        messages = [*self._find_skill_errors(planned), *self._find_web_errors(planned)]
        messages += find_tool_errors(planned.tools, self.settings, self.search_path)
        if has_valid_paths and not steps:
            messages.append(self._explain_no_match(planned))
        elif has_valid_paths and any(step.key not in self.done for step in steps):
            messages += self._find_context_errors(planned)
        issues = list(_find_write_conflicts(steps)) if has_valid_paths and len(steps) > 1 else []
        for step in steps:
            if has_valid_paths and _is_valid_item(step.item):
                issues += find_file_errors(step, self.tree, self.own_files, is_done=step.key in self.done)
            self.tree.apply_step(step)
        messages += self.find_program_errors(planned.acceptance_checks)
        return [PlanIssue(f"step {planned.id}", message) for message in messages] + issues

    def find_program_errors(self, checks: Sequence[str | PlanCheck]) -> Iterator[str]:
        allowed = self.settings.run.allowed_check_binaries
        for check in checks:
            for program in parse_command(get_command_line(check)).argv[:1]:
                if program not in allowed:
                    yield f"program {program!r} is not in run.allowed_check_binaries: {', '.join(allowed)}"
                elif not self._is_installed(program):
                    yield f"program {program!r} is not on PATH; install it, or activate its environment"

    def _is_installed(self, program: str) -> bool:
        if "/" in program:
            is_written = self.tree.get_kind(clean_path(program)) is PathKind.FILE
            return os.path.isfile(self.workspace / program) or is_written
        if program not in self.on_path:
            paths = (str(self.workspace / entry) for entry in self.search_path.split(os.pathsep))
            self.on_path[program] = shutil.which(program, path=os.pathsep.join(paths)) is not None
        return self.on_path[program]

    def _find_skill_errors(self, planned: PlanStep) -> Iterator[str]:
        for name in planned.skills:
            if name not in self.skills:
                nearest = get_close_matches(name[:80], self.skills, 1)
                hint = f"did you mean {nearest[0]!r}?" if nearest else "`crew skills` lists the skills"
                yield f"unknown skill {name!r}; {hint}"
        if len(set(planned.skills)) > (max_skills := self.settings.skills.max_per_step):
            yield f"has more skills than skills.max_per_step, which is {max_skills}"

    def _find_web_errors(self, planned: PlanStep) -> Iterator[str]:
        search = self.settings.searxng
        if planned.web_queries and not search.endpoint:
            yield "has web_queries, but searxng.endpoint is not set"
        if len(planned.web_queries) > search.max_queries_per_step:
            yield f"has more web_queries than searxng.max_queries_per_step, {search.max_queries_per_step}"
        if any(web.fetch_top > search.max_fetch_top for web in planned.web_queries):
            yield f"has a fetch_top over searxng.max_fetch_top, which is {search.max_fetch_top}"

    def _explain_no_match(self, planned: PlanStep) -> str:
        globs = f"for_each {', '.join(planned.globs)}"
        if match_globs(self.workspace, planned.globs):
            if planned.containing:
                return f"none of the files of {globs} contains {planned.containing!r}"
            return f"{globs} matches only the plan, the config or the step's own outputs"
        if self.tree.will_match(planned.globs):
            return f"{globs} matches no file yet: it is expanded at submit, so repeat the earlier for_each"
        return f"{globs} matches no file; files in .gitignore match only if the glob names their directory"

    def _find_context_errors(self, planned: PlanStep) -> Iterator[str]:
        """Validate the context that all items share. An item's own context is validated at run time."""
        shared_paths = [clean_path(entry) for entry in filterfalse(has_placeholder, planned.context_files)]
        globs = list(filter(is_glob, shared_paths))
        exclusions = [glob for glob in globs if glob.startswith("!")]
        for glob in globs:
            if glob not in exclusions and not self.tree.will_match([glob, *exclusions]):
                yield f"context {glob} matches no file, and nothing that an earlier step writes"
        if (planned.target_files or planned.tools) and not (planned.collect or planned.reduce):
            paths = {*filterfalse(is_glob, shared_paths), *self.tree.list_matches(globs)}
            paths -= {*map(clean_path, planned.target_files)}  # targets do not count against the budget
            skill_chars = sum(self.skills.get(name, 0) for name in set(planned.skills))
            char_budget = self.budgets[planned.executor]
            if message := find_budget_error(sorted(paths), skill_chars, char_budget, self.tree):
                yield message


def _is_valid_item(item: str | None) -> bool:
    """An item with an invalid name is skipped here; only its own step fails, at run time."""
    try:
        return item is None or item.isprintable() or bool(normalise_path(item))
    except PathError:
        return False


def _find_write_conflicts(steps: Sequence[Step]) -> Iterator[PlanIssue]:
    writer: dict[str, Step] = {}
    for step in steps:
        for path in step.writes:
            if (first := writer.setdefault(path, step)) is not step:
                message = f"{first.item!r} and {step.item!r} both write {path!r}"
                yield PlanIssue(f"step {step.id}", message + "; put {{slug}} in the path", "write conflict")
