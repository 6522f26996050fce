"""Recognizes a target that a step created itself, and that nobody has modified since."""

import threading
from functools import lru_cache
from pathlib import Path

from crew.plan.step import Step
from crew.step.models import Inputs
from crew.step.receipts.matcher import hash_step_text
from crew.workspace.receipt_store import Receipt, get_receipt_store


def find_regenerated_targets(workspace: Path, step: Step, inputs: Inputs) -> tuple[str, ...]:
    """Return the originals in `inputs` that `step` wrote. For a schema step, any step's output counts."""
    if not inputs.originals:
        return ()
    index = _get_output_index(workspace)
    return tuple(
        path
        for path, file in inputs.originals.items()
        if path != step.item and (text_hash := index.find_creator(path, file.sha))
        if step.output_schema is not None or text_hash == hash_step_text(step)
    )


class _OutputIndex:
    def __init__(self, workspace: Path) -> None:
        self._store, self._lock = get_receipt_store(workspace), threading.Lock()
        self._receipts: list[Receipt] | None = None
        self._indexed_count = 0
        self._outputs: dict[str, tuple[str, str | None]] = {}  # the step's text hash and the file's hash

    def find_creator(self, path: str, sha: str) -> str | None:
        """Return the text hash of the step whose output at `path` has the hash `sha`."""
        with self._lock:
            receipts = self._store.list_current()
            if receipts is not self._receipts:
                self._receipts, self._outputs, self._indexed_count = receipts, {}, len(receipts)
                self._add_receipts(self._store.list_history())
            unindexed = receipts[self._indexed_count :]
            self._indexed_count += len(unindexed)
            self._add_receipts(unindexed)
            text_hash, output_sha = self._outputs.get(path, (None, None))
            return text_hash if output_sha == sha else None

    def _add_receipts(self, receipts: list[Receipt]) -> None:
        for receipt in receipts:
            has_removals = any(after is None for _, after in receipt.writes.values())  # as a rename has
            for path, (before, after) in receipt.writes.items():
                previous_text, previous_sha = self._outputs.get(path, (None, None))
                if before is None and not has_removals:
                    self._outputs[path] = (receipt.text, after)
                elif previous_text and previous_sha == before:
                    author = previous_text if previous_text == receipt.text else "several"
                    self._outputs[path] = (author, after)


_get_output_index = lru_cache(maxsize=16)(_OutputIndex)
