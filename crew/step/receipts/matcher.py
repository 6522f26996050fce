"""Writes and matches receipts: the inputs and outputs of finished steps, which a rerun can skip."""

import threading
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from crew.plan.step import Step
from crew.step.changes import hash_content
from crew.step.freshness import hash_file_cached
from crew.step.gather import list_context_paths
from crew.step.models import Inputs, Skill
from crew.step.receipts.lineage import Lineage, Version
from crew.step.receipts.orphans import find_orphans
from crew.workspace.files import UNREADABLE, compute_sha256, hash_file
from crew.workspace.models import Change
from crew.workspace.receipt_store import VERSION, Receipt, append_receipt, get_receipt_store

_STEP = TypeAdapter(Step)
_UNHASHED_FIELDS = {"key", "id", "depends_on", "audit_share", "is_drawn", "collected", "allow"}


@dataclass(frozen=True, slots=True)
class ReceiptMatch:
    review: str
    run_id: str
    edited: tuple[str, ...] = ()  # outputs that the user has changed since


def write_receipt(
    workspace: Path,
    run_id: str,
    step: Step,
    inputs: Inputs,
    changes: Sequence[Change],
    review: str,
    shas: Mapping[str, str] | None = None,
) -> None:
    """Record `step` without a retry's hint or escalation. `seen` has the hashes of tool reads."""
    after = {change.path: hash_content(change.content) for change in changes}
    hashes = dict(inputs.hashes)
    for path in step.writes:
        # `crew audit` leaves the step's deletes and renames to the user, so its inputs lack those paths.
        if path not in hashes:
            sha = hash_file(workspace / path)
            if (sha is not None) == any(path == rename.destination for rename in step.renames):
                hashes[path] = sha
    receipt = Receipt(
        version=VERSION,
        text=hash_step_text(step),
        run_id=run_id,
        at=time.time_ns(),
        key=step.key,
        id=step.id,
        item=step.item,
        parts=step.part[1] if step.part else 1,
        review=review,
        skills=_hash_skills(inputs.skills),
        reads=inputs.folded or {file.path: file.sha for file in inputs.context} | dict(shas or {}),
        writes={path: (before, after.get(path, before)) for path, before in hashes.items()},
    )
    append_receipt(workspace, receipt)


class ReceiptMatcher:
    """Matches `steps`, in plan order, against the stored receipts. Thread-safe."""

    def __init__(
        self, workspace: Path, steps: Sequence[Step], skills: Mapping[str, Skill], only_run: str | None = None
    ) -> None:
        self._workspace, self._steps, self._skills, self._only_run = workspace, steps, skills, only_run
        self._texts = [hash_step_text(step) for step in steps]
        self._text_counts = Counter(self._texts)
        self._by_text = {text: index for index, text in enumerate(self._texts)}
        self._by_key = {step.key: index for index, step in enumerate(steps)}
        self._store = get_receipt_store(workspace)
        self._lock = threading.RLock()
        self._receipts: list[Receipt] = []
        self._indexed_count = 0
        self._latest: dict[int, Receipt] = {}
        self._lineage: Lineage | None = None  # built only when some file differs from its receipt
        with suppress(OSError):  # compaction is optional, and the disk may be full
            self._store.compact_file(lambda receipt: receipt.text in self._by_text)

    def has_receipt(self, step: Step) -> bool:
        with self._lock:
            self._refresh_receipts()
            return self._by_key[step.key] in self._latest

    def find_match(self, step: Step, stale: Collection[str] = ()) -> ReceiptMatch | None:
        """Return the valid receipt of `step`, or None if it must run. Its dependencies must have settled."""
        with self._lock:
            self._refresh_receipts()
            index = self._by_key[step.key]
            if (receipt := self._latest.get(index)) is None or step.is_question:
                return None
            intact, edited = self._compare_outputs(step, receipt, index)
            # A rerun would overwrite the user's edit, so an edited output always matches.
            if edited or (intact and self._are_inputs_unchanged(step, receipt, index, stale)):
                return ReceiptMatch(receipt.review, receipt.run_id, edited)
            return None

    def list_outdated_targets(self, abandoned_steps: Iterable[Step]) -> list[str]:
        """List the targets of the items in `abandoned_steps` whose receipts are no longer valid."""
        items = (step for step in abandoned_steps if step.item and self.has_receipt(step))
        outdated = (step for step in items if not self.find_match(step))
        return [path for step in outdated for path in step.targets if path != step.item]

    def list_orphans(self) -> list[str]:
        with self._lock:
            self._refresh_receipts()
            samples = {step.id: step for step in self._steps if step.item is not None}
            for index, receipt in self._latest.items():
                if receipt.item is not None:
                    samples[receipt.id] = self._steps[index]
            return find_orphans(self._workspace, self._steps, self._receipts, samples)

    def _compare_outputs(self, step: Step, receipt: Receipt, index: int) -> tuple[bool, tuple[str, ...]]:
        intact, edited = True, []
        for path in dict.fromkeys([*step.writes, *(receipt.writes if step.tools else ())]):
            if path not in receipt.writes:
                return False, ()
            current, written_version = self._get_version(step, path), receipt.writes[path][1]
            if current == written_version:
                continue
            lineage = self._get_lineage()
            if written_version not in (versions := lineage.find_ancestors(path, current, index)):
                intact = False
                is_output = any(lineage.is_unedited(path, v, receipt.text, index) for v in versions)
                if current != UNREADABLE and not is_output:
                    edited.append(path)
        return intact, tuple(edited)

    def _are_inputs_unchanged(self, step: Step, receipt: Receipt, index: int, stale: Collection[str]) -> bool:
        skills = [self._skills[name] for name in step.skills if name in self._skills]
        if _hash_skills(skills) != receipt.skills:
            return False
        present = set(list_context_paths(step, self._workspace, stale))
        present.update(receipt.reads if step.tools else ())
        for path in present.union(receipt.reads).difference(receipt.writes):
            current = self._get_version(step, path) if path in present else None
            read = receipt.reads.get(path)
            if current != read and read not in self._get_lineage().find_ancestors(path, current, index):
                return False
        return True

    def _get_version(self, step: Step, path: str) -> Version:
        file = f"{self._workspace}/{path}"
        try:
            return hash_file_cached(Path(file)) if step.part and path == step.item else hash_file(file)
        except OSError:
            return UNREADABLE  # the step reruns and reports the error

    def _refresh_receipts(self) -> None:
        if (receipts := self._store.list_current()) is not self._receipts:
            self._receipts, self._indexed_count, self._latest, self._lineage = receipts, 0, {}, None
        for receipt in receipts[self._indexed_count :]:
            self._indexed_count += 1
            if (index := self._find_step_index(receipt)) >= 0 and self._only_run in (None, receipt.run_id):
                self._latest[index] = receipt
            if self._lineage:
                self._lineage.add_receipt(receipt)

    def _get_lineage(self) -> Lineage:
        if self._lineage is None:
            self._lineage = Lineage(self._workspace, self._find_writer_index)
            for receipt in self._store.list_history():
                self._lineage.add_receipt(receipt)
        return self._lineage

    def _find_step_index(self, receipt: Receipt) -> int:
        if self._text_counts[receipt.text] <= 1:
            return self._by_text.get(receipt.text, -1)
        # Steps with identical hashes are distinguished by key.
        index = self._by_key.get(receipt.key, -1)
        return index if index >= 0 and self._texts[index] == receipt.text else -1

    def _find_writer_index(self, receipt: Receipt, path: str) -> int:
        """Return the writer's index, or -1. An edited step keeps its index, so earlier steps stay done."""
        if (index := self._find_step_index(receipt)) >= 0:
            return index
        index = self._by_key.get(receipt.key, -1)
        return index if index >= 0 and self._steps[index].may_write(path) else -1


def hash_step_text(step: Step) -> str:
    # Excluding defaults keeps old receipts valid when a later version adds a field.
    data = _STEP.dump_json(step, exclude=_UNHASHED_FIELDS, exclude_defaults=True, warnings=False)
    return compute_sha256(data)[:32]


def _hash_skills(skills: Iterable[Skill]) -> str:
    text = "".join(sorted({f"{skill.name}\0{skill.body}\0" for skill in skills}))
    return compute_sha256(text.encode())[:32] if text else ""
