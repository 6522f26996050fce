"""Tracks which step produced each version of a file, to distinguish step outputs from user edits."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from crew.workspace.journal import list_journals
from crew.workspace.receipt_store import Receipt

Version = str | None  # a hash, or None for no file


@dataclass(slots=True)
class _FileHistory:
    first: Version
    writers: dict[Version, list[Receipt]] = field(default_factory=lambda: defaultdict(list))
    originals: set[tuple[str, Version]] = field(default_factory=set)  # (step hash, version it replaced)


class Lineage:
    def __init__(self, workspace: Path, get_step_index: Callable[[Receipt, str], int]) -> None:
        self._workspace = workspace
        self._get_step_index = get_step_index  # the plan index of the step that wrote a path, or -1
        self._files: dict[str, _FileHistory] = {}

    def add_receipt(self, receipt: Receipt) -> None:
        for path, (before, after) in receipt.writes.items():
            file = self._files.setdefault(path, _FileHistory(before))
            file.writers[after].append(receipt)
            file.originals.add((receipt.text, before))

    def find_ancestors(self, path: str, current: Version, step_index: int) -> set[Version]:
        """Return `current` and each version from which steps after `step_index` derived it."""
        versions, pending = {current}, [current]
        while pending and path in self._files:
            for receipt in self._files[path].writers.get(pending.pop(), ()):
                before = receipt.writes[path][0]
                if before not in versions and self._get_step_index(receipt, path) > step_index:
                    versions.add(before)
                    pending.append(before)
        return versions

    def is_unedited(self, path: str, version: Version, step_hash: str, step_index: int) -> bool:
        """Return whether `version` is missing, an original, or the output of a step up to `step_index`."""
        file = self._files[path]
        if version in (None, file.first) or (step_hash, version) in file.originals:
            return True
        if writers := file.writers.get(version):
            return any(self._get_step_index(receipt, path) <= step_index for receipt in writers)
        return (path, version) in self._applied_versions  # the step crashed before writing its receipt

    @cached_property
    def _applied_versions(self) -> set[tuple[str, Version]]:
        journals = list_journals(self._workspace)
        transactions = (record for journal in journals for record in journal.list_transactions())
        return {(entry.path, entry.after) for transaction in transactions for entry in transaction.files}
