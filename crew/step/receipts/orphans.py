"""Finds the outputs of for_each items that no longer exist."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from crew.plan.step import Step
from crew.workspace.receipt_store import Receipt, is_output


def find_orphans(
    workspace: Path, steps: Sequence[Step], receipts: Iterable[Receipt], samples: Mapping[int, Step]
) -> list[str]:
    """Return the orphaned paths. `samples` maps each current or former for_each id to one of its items."""
    parts = {(step.id, step.item): step.part[1] if step.part else 1 for step in steps}
    planned = {path for step in steps for path in step.writes}
    orphans: set[str] = set()
    converted: set[tuple[str, str]] = set()  # items that their own run deleted; their outputs stay
    candidates = []
    for receipt in receipts:
        if receipt.item is None:
            continue
        if receipt.writes.get(receipt.item, ("", ""))[1] is None:
            converted.add((receipt.run_id, receipt.item))
        if (sample := samples.get(receipt.id)) and parts.get((sample.id, receipt.item)) != receipt.parts:
            candidates.append((receipt, receipt.item, sample))
    for receipt, item, sample in candidates:
        is_resplit = (sample.id, item) in parts
        if is_resplit or not (os.path.lexists(workspace / item) or (receipt.run_id, item) in converted):
            orphans.update(p for p in receipt.writes if p != item and _looks_like_output(p, sample))
    return sorted(path for path in orphans - planned if is_output(workspace, path))


def _looks_like_output(path: str, sample: Step) -> bool:
    """Return whether `path` has the prefix and suffix of a target of `sample`. Plans share step ids."""
    item = PurePosixPath(sample.item or "")
    for target in sample.targets:
        starts = [target.find(name) for name in (*item.parts, item.stem) if name in target]
        suffix = PurePosixPath(target).suffix
        ending = "" if suffix == item.suffix else suffix
        if path.startswith(target[: min(starts, default=0)]) and path.endswith(ending):
            return True
    return False
