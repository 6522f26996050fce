"""Verifies that the files that a step read are unchanged, so that no result of stale inputs is applied."""

import os
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from crew.atomic import lock_directory
from crew.plan.step import Step
from crew.step.changes import hash_content
from crew.step.gather import list_context_paths
from crew.step.models import Gate, Inputs, StepError
from crew.workspace.files import get_stamp, hash_file
from crew.workspace.journal import Journal
from crew.workspace.models import Change
from crew.workspace.paths import resolve_read_path
from crew.workspace.receipt_store import get_receipt_store
from crew.workspace.state_directory import ensure_state_directory
from crew.workspace.transaction import ConflictError, recover_workspace

_MIN_CACHED_BYTES = 1 << 20


def verify_preconditions(step: Step, workspace: Path) -> None:
    """Fail a step that would recreate an item that vanished, or rename onto a file that appeared."""
    item, removed = step.item, {*step.deletes, *(rename.source for rename in step.renames)}
    is_missing = item and item in step.targets and not os.path.lexists(workspace / item)
    if item and is_missing and not _is_step_output(workspace, item, None):
        raise _make_vanished_error(item)
    for rename in step.renames:
        path = rename.destination
        is_taken = path not in removed and all(os.path.lexists(workspace / p) for p in (path, rename.source))
        if is_taken and not _is_step_output(workspace, path, hash_file(workspace / path)):
            cause = f"{path} exists, so {rename.source} is not renamed to it"
            raise StepError(Gate.CONTEXT, cause, f"Move {path} away, or choose another name.")


def verify_context(workspace: Path, run_id: str, inputs: Inputs) -> None:
    """Raise ConflictError if a context file changed, before the attempt's checks and model calls run."""
    if changed := _find_external_changes(workspace, run_id, _get_read_hashes(inputs), {}):
        raise ConflictError(changed)


def verify_inputs(
    workspace: Path,
    run_id: str,
    step: Step,
    inputs: Inputs,
    changes: Sequence[Change],
    *,
    shas: Mapping[str, str],
    stale: Collection[str],
) -> None:
    """Raise ConflictError if an input changed, and StepError if a target vanished.

    `seen` holds the hashes that the step's tools read. The transaction verifies the paths of `changes`.
    """
    if step.is_question:
        return
    changed_paths = {change.path for change in changes}
    new_matches = set(list_context_paths(step, workspace, stale)).difference(inputs.hashes)
    expected = dict.fromkeys(new_matches) | _get_read_hashes(inputs) | dict(shas)
    changed = _find_external_changes(workspace, run_id, expected, inputs.hashes)
    unchanged = {path: sha for path, sha in inputs.hashes.items() if path not in changed_paths}
    changed += [path for path, sha in unchanged.items() if hash_file(workspace / path) != sha]
    required = [path for path in inputs.originals if inputs.hashes.get(path)]
    missing_paths = [path for path in required if not os.path.lexists(workspace / path)]
    if not (changed or missing_paths) or _is_applied(workspace, changes):
        return
    if path := next((path for path in missing_paths if not os.path.lexists(workspace / path)), None):
        raise _make_vanished_error(path)
    if changed:
        raise ConflictError(sorted(set(changed)))


def _get_read_hashes(inputs: Inputs) -> dict[str, str | None]:
    return dict(inputs.folded or {file.path: file.sha for file in inputs.context})


def _find_external_changes(
    workspace: Path, run_id: str, expected: Mapping[str, str | None], claimed: Mapping[str, str | None]
) -> list[str]:
    """Return the paths of `expected` that something other than the run's own steps changed.

    The plan orders a step after the writers of all that it declares. A write to any other file comes from
    a step that may as well have run later, and restarting for it would let steps restart each other forever.
    A path in `claimed` is compared with that hash instead of the disk.
    """

    def get_hash(path: str) -> str | None:
        return claimed[path] if path in claimed else hash_file_cached(workspace / path)

    if not (differing := [path for path, sha in expected.items() if get_hash(path) != sha]):
        return []
    recover_workspace(workspace)
    # A transaction in progress is not yet in the journal.
    with lock_directory(ensure_state_directory(workspace)):
        journal, root = Journal(workspace, run_id), workspace.resolve()
        real = {path: resolve_read_path(root, path).relative_to(root).as_posix() for path in differing}
        return [p for p in differing if expected[p] not in journal.find_ancestors(real[p], get_hash(p))]


def hash_file_cached(file: Path) -> str | None:
    stamp = get_stamp(file)
    return _hash_large_file(file, stamp) if stamp and stamp[1] >= _MIN_CACHED_BYTES else hash_file(file)


@lru_cache(maxsize=64)  # every part of a split document reads the same file
def _hash_large_file(file: Path, _stamp: tuple[int, ...]) -> str | None:
    return hash_file(file)


def _is_applied(workspace: Path, changes: Sequence[Change]) -> bool:
    """Return whether `changes` are already on disk, as after a worker crash that followed the transaction."""
    recover_workspace(workspace)
    return bool(changes) and all(hash_file(workspace / c.path) == hash_content(c.content) for c in changes)


def _is_step_output(workspace: Path, path: str, sha: str | None) -> bool:
    """Whether the last step that wrote `path` left it with the hash `sha`."""
    receipts = reversed(get_receipt_store(workspace).list_current())
    return next((receipt.writes[path][1] == sha for receipt in receipts if path in receipt.writes), False)


def _make_vanished_error(path: str) -> StepError:
    cause = f"{path} was moved or deleted during the run"
    return StepError(Gate.CONTEXT, cause, "Restore it, or skip this step.")
