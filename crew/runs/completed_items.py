"""Completed items that no longer match their for_each, because the step edited, moved or deleted them."""

from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path

from crew.plan.expand import expand_plan
from crew.plan.items import Item
from crew.plan.schema import Plan
from crew.step.models import Skill
from crew.workspace.listing import select_matches


def can_lose_items(plan: Plan) -> bool:
    return any(step.containing or step.delete_files or step.rename_files for step in plan.steps)


def add_completed_items(
    plan: Plan,
    items: dict[int, list[Item]],
    workspace: Path,
    skills: Mapping[str, Skill],
    only_run: str | None,
) -> dict[int, list[Item]]:
    """Add to `items` those with a valid receipt, so that a rerun counts them and a retry can redo them."""
    from crew.step.receipts.matcher import ReceiptMatcher
    from crew.workspace.receipt_store import get_receipt_store

    receipts = get_receipt_store(workspace).list_current()
    changed = {path for receipt in receipts for path, (old, new) in receipt.writes.items() if old != new}
    written_items = {receipt.item for receipt in receipts if receipt.item in receipt.writes}
    candidates = sorted(filter(None, written_items | changed & {receipt.item for receipt in receipts}))
    unmatched = {
        step.id: {*select_matches(candidates, step.globs)} - {item.path for item in items[step.id]}
        for step in plan.steps
        if step.id in items
    }
    if not any(unmatched.values()):
        return items
    steps = expand_plan(plan, _merge_items(items, unmatched))
    matcher = ReceiptMatcher(workspace, steps, skills, only_run)
    for step in steps:
        if step.item and step.item in unmatched[step.id] and not matcher.find_match(step):
            unmatched[step.id].remove(step.item)
    return _merge_items(items, unmatched)


def _merge_items(items: dict[int, list[Item]], paths: dict[int, set[str]]) -> dict[int, list[Item]]:
    return {
        step_id: sorted([*step_items, *(Item(path, 0) for path in paths[step_id])], key=attrgetter("path"))
        for step_id, step_items in items.items()
    }
