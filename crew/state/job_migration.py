"""Upgrades the jobs that an older build suspended, which may hold finished model calls."""

import json
from typing import Any


def migrate_job_fields(fields: dict[str, bytes]) -> dict[str, bytes]:
    """Return the hash `fields` of a job in the current format. Current fields pass through unchanged."""
    step, progress = json.loads(fields["step"]), json.loads(fields["progress"])
    for fold in filter(None, [step.get("fold"), *progress["folds"]]):
        _rename_key(fold, "of", "step_key")
    _rename_key(progress, "by_hand", "verify_only")
    _rename_key(loop := json.loads(fields.get("loop", b"{}")), "under_way", "is_active")
    migrated = fields | {"progress": json.dumps(progress).encode(), "loop": json.dumps(loop).encode()}
    _rename_key(migrated, "spares", "pending_samples")
    if step.get("fold"):
        migrated["fold"] = json.dumps(step["fold"]).encode()
    return migrated


def _rename_key(fields: dict[str, Any], old_name: str, new_name: str) -> None:
    if old_name in fields:
        fields[new_name] = fields.pop(old_name)
