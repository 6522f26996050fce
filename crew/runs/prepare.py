"""Loads a plan file, expands its steps and runs pre-flight. Nothing is started or written."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crew.context import WorkspaceContext
from crew.environment import capture_environment
from crew.errors import CrewError, validate_unicode
from crew.history.event_log import read_latest_run, require_run
from crew.history.snapshot import Snapshot
from crew.plan.expand import expand_plan
from crew.plan.items import Item, select_items
from crew.plan.load import LoadedPlan, MalformedPlanError, load_plan
from crew.plan.preflight import add_preflight_errors, run_preflight
from crew.plan.schema import Plan
from crew.plan.step import Step
from crew.runs.completed_items import add_completed_items, can_lose_items
from crew.runs.request import RunMode, RunRequest
from crew.skills.catalog import load_catalog
from crew.step_key import StepKey
from crew.workflow.outcome import Outcome
from crew.workspace.branch import require_branch
from crew.workspace.project import build_check_path


class PlanValidator:
    """Runs pre-flight for plans at `file`, with the workspace's skills and the caller's environment."""

    def __init__(
        self, workspace_context: WorkspaceContext, file: Path, path_prepend: str | None = None
    ) -> None:
        self.workspace, self.settings = workspace_context.workspace, workspace_context.settings
        self.file, self.own_files = file, workspace_context.list_own_files(file)
        self.catalog = load_catalog(self.workspace, self.settings)
        self.skill_sizes = {name: len(skill.body) for name, skill in self.catalog.skills.items()}
        self.environment = capture_environment(self.settings, path_prepend)

    def load_plan(self) -> LoadedPlan:
        try:
            return load_plan(self.file)
        except MalformedPlanError as error:
            options = self._build_options()
            raise add_preflight_errors(error, self.workspace, self.settings, **options) from None

    def select_items(self, plan: Plan) -> dict[int, list[Item]]:
        return select_items(plan, self.workspace, self.own_files, self.settings)

    def validate_plan(self, plan: Plan, steps: list[Step], done: Collection[str] = ()) -> None:
        for name in {name for step in plan.steps for name in step.skills}.intersection(self.catalog.broken):
            raise CrewError(f"The skill {name} cannot be used.", self.catalog.broken[name])
        run_preflight(plan, steps, self.workspace, self.settings, done=done, **self._build_options())

    def _build_options(self) -> dict[str, Any]:
        search_path = build_check_path(self.workspace, self.environment)
        return {"skills": self.skill_sizes, "search_path": search_path, "own_files": self.own_files}


@dataclass(frozen=True, slots=True)
class PreparedPlan:
    validator: PlanValidator
    loaded: LoadedPlan
    items: dict[int, list[Item]]
    steps: list[Step]
    continued: Snapshot | None  # the run to resume or retry
    done_keys: set[str]  # steps that are known to be complete


def prepare_plan(workspace_context: WorkspaceContext, request: RunRequest) -> PreparedPlan:
    workspace = workspace_context.workspace
    validate_unicode(str(workspace), "The workspace's path")
    if continued := _find_run_to_continue(workspace, request.mode):
        require_branch(workspace, continued.branch)
    file = resolve_plan_file(workspace_context, request.plan, continued)
    validator = PlanValidator(workspace_context, file, request.path_prepend)
    loaded, skills = validator.load_plan(), validator.catalog.skills
    if not loaded.sha256.startswith(request.plan_sha.strip().lower()):
        cause = f"{file} has the sha256 {loaded.sha256[:16]}…, not {request.plan_sha}."
        raise CrewError(cause, "It has changed since it was reviewed. Review it, and pass its new sha256.")
    if continued and request.mode is RunMode.RESUME and loaded.sha256 != continued.plan_sha:
        remediation = "Use `crew retry` to continue with the edited plan, or `crew run` to start a new run."
        raise CrewError(f"{file} has changed since the run began.", remediation)
    items, done = validator.select_items(loaded.plan), set[str]()
    only_run = continued.run_id if continued and continued.fresh else None
    if not request.fresh and can_lose_items(loaded.plan):
        items = add_completed_items(loaded.plan, items, workspace, skills, only_run)
    if continued:
        items = _restore_items(continued, items, is_edited=loaded.sha256 != continued.plan_sha)
        done = {key for key, outcome in continued.steps.items() if outcome.status.is_done_or_skipped}
    steps = expand_plan(loaded.plan, items)
    if request.mode is RunMode.VERIFY_ONLY:
        done = {step.key for step in steps}
    # Receipts are slow to check, and only a sample or a plan that moves or deletes files needs them now.
    if not request.fresh and (request.sample or any(step.deletes or step.renames for step in steps)):
        from crew.step.receipts.matcher import ReceiptMatcher

        receipts = ReceiptMatcher(workspace, steps, skills, only_run)
        is_done = receipts.find_match if request.sample else receipts.has_receipt
        done |= {step.key for step in steps if is_done(step)}
    validator.validate_plan(loaded.plan, steps, done)
    return PreparedPlan(validator, loaded, items, steps, continued, done)


def resolve_plan_file(workspace_context: WorkspaceContext, plan: Path | None, run: Snapshot | None) -> Path:
    """Return `plan` if it is given, otherwise the plan of `run`, otherwise plan.json."""
    default = workspace_context.workspace / (run.plan_file if run else "plan.json")
    return workspace_context.resolve_file(plan) if plan else default


def _find_run_to_continue(workspace: Path, mode: RunMode) -> Snapshot | None:
    if mode is RunMode.NEW:
        return None
    # A resume without a state file starts a new run, which reuses the receipts.
    snapshot = require_run(workspace) if mode is RunMode.RETRY else read_latest_run(workspace)
    return None if snapshot and snapshot.undone else snapshot


def _restore_items(run: Snapshot, items: dict[int, list[Item]], is_edited: bool) -> dict[int, list[Item]]:
    """Restore the items of `run`, whose own edits may have changed which files match its globs."""
    restored, outcomes = {}, defaultdict[str, dict[str, Outcome]](dict)
    for key in map(StepKey, run.steps):
        outcomes[key.step_id][key.item] = run.steps[key]
    for step_id, matched in items.items():
        outcome = outcomes[str(step_id)]
        missing = sorted(outcome.keys() - {item.path for item in matched})
        restored[step_id] = [item for item in matched if is_edited or item.part or item.path in outcome]
        restored[step_id] += [Item(path, 0, None) for path in missing if path in outcome[path].changed]
    return restored
