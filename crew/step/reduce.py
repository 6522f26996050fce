"""Shrinks the context of a `reduce` step in rounds of folds. A fold summarises a group of files as notes.

Notes are cached in `.crew/folds/` under a digest of their inputs, so a rerun folds only the groups that
changed, and the rounds need no other state.
"""

import shutil
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from crew.atomic import write_atomically
from crew.documents.parts import split_text
from crew.plan.step import Step
from crew.prompts import render_prompt
from crew.step.models import Attempt, Failure, Gate, Inputs, StepError
from crew.workspace.files import compute_sha256
from crew.workspace.models import TextFile
from crew.workspace.state_directory import ensure_state_directory, get_state_path, make_file_name

NOTES_TARGET = "notes.txt"
MIN_FAN_IN = 4  # at least this many notes fit into one group of the next round
MAX_ROUNDS = 12
MAX_NOTES_CHARS = 6000
CHARS_PER_WORD = 8  # an overestimate, since models exceed the requested length
FILE_OVERHEAD_CHARS = 24  # the markup around each file in a prompt

_INPUTS, _FAILURE = TypeAdapter(Inputs), TypeAdapter(Failure)
# Fixed, so that a field added to `Inputs` or `TextFile` does not invalidate stored notes.
_DIGEST_FIELDS: dict[str, Any] = {
    "context": {"__all__": {"path", "text", "sha", "bom", "crlf", "odd_lines"}},
    **dict.fromkeys(("originals", "hashes", "skills", "web", "folded"), True),
}


@dataclass(frozen=True, slots=True)
class Fold:
    step_key: str
    digest: str
    max_chars: int

    @property
    def key(self) -> str:
        return f"{self.step_key}~{self.digest[:8]}"

    def get_path(self, workspace: Path, suffix: str = "") -> Path:
        """Return the file of the notes, or with `suffix` of the inputs (.in) or the failure (.failed)."""
        return get_state_path(workspace, "folds", make_file_name(self.step_key), self.digest + suffix)

    def load_inputs(self, workspace: Path) -> Inputs:
        return _INPUTS.validate_json(self.get_path(workspace, ".in").read_bytes())

    def save_result(self, workspace: Path, result: str | Failure) -> None:
        if isinstance(result, Failure):
            write_atomically(self.get_path(workspace, ".failed"), _FAILURE.dump_json(result))
        else:
            write_atomically(self.get_path(workspace), result.encode(), durable=True)
        self.get_path(workspace, ".in").unlink(missing_ok=True)

    def has_ended(self, workspace: Path) -> bool:
        return any(self.get_path(workspace, suffix).exists() for suffix in ("", ".failed"))

    def validate_notes(self, attempt: Attempt) -> Attempt:
        """Judge the parsed `attempt` by its length. The flags for changes to a file do not apply to notes."""
        if attempt.files is None:
            return attempt
        if (length := len(attempt.files[NOTES_TARGET])) <= self.max_chars:
            return replace(attempt, flags=(), failure=None)
        cause, detail = f"the notes have {length:,} characters", f"Write under {self.max_chars:,}."
        return replace(attempt, files=None, flags=(), failure=Failure(Gate.REPLY, cause, detail))


def reduce_context(step: Step, inputs: Inputs, workspace: Path, char_budget: int) -> Inputs | list[Fold]:
    """Return `inputs` with a context that fits `budget` characters, or else the folds to run first."""
    max_chars = char_budget // (2 if step.web_queries else 1) - sum(
        len(skill.body) for skill in inputs.skills
    )
    if sum(len(file.text) for file in inputs.context) <= max_chars:
        return inputs
    notes_chars = min(max_chars // MIN_FAN_IN, MAX_NOTES_CHARS)
    if notes_chars < CHARS_PER_WORD:
        raise StepError(Gate.CONTEXT, "the budget is too small for notes", "Raise run.context_char_budget.")
    directory = ensure_state_directory(workspace, "folds", make_file_name(step.key))
    files = [part for file in inputs.context for part in _split_file(file, max_chars)]
    used_digests: set[str] = set()
    for _ in range(MAX_ROUNDS):
        grouped_files = _group_files(files, max_chars)
        groups = {_hash_group(step, inputs, group, notes_chars): group for group in grouped_files}
        used_digests.update(groups)
        if folds := [Fold(step.key, name, notes_chars) for name in groups if not (directory / name).exists()]:
            for fold in folds:
                fold_inputs = Inputs(groups[fold.digest], hashes={NOTES_TARGET: None}, skills=inputs.skills)
                write_atomically(fold.get_path(workspace, ".in"), _INPUTS.dump_json(fold_inputs))
                fold.get_path(workspace, ".failed").unlink(missing_ok=True)
            return folds
        files = [_read_notes(directory / digest, group) for digest, group in groups.items()]
        if sum(len(file.text) for file in files) <= max_chars:
            for unused in (file for file in directory.iterdir() if file.name not in used_digests):
                unused.unlink()
            hashes = {file.path: file.sha for file in inputs.context}
            return replace(inputs, context=tuple(files), folded=hashes, warnings=inputs.list_warnings())
    raise StepError(Gate.CONTEXT, "its notes do not shrink to fit", "Raise run.context_char_budget.")


def build_notes_request(fold: Fold, step: Step) -> Step:
    """Return what the executor and the auditor are told to do for one `fold` of `step`."""
    instructions = render_prompt("crew.step", "fold.j2", step=step, words=fold.max_chars // CHARS_PER_WORD)
    title = f"Notes for: {step.title}"
    return Step(fold.key, step.id, title, instructions, (NOTES_TARGET,), (), executor=step.executor)


def find_fold_failure(folds: Collection[Fold], workspace: Path) -> Failure | None:
    for file in (fold.get_path(workspace, ".failed") for fold in folds):
        if file.exists():
            failure = _FAILURE.validate_json(file.read_bytes())
            return replace(failure, cause=f"taking notes on its context failed: {failure.cause}")
    return None


def delete_notes(step: Step, workspace: Path) -> None:
    shutil.rmtree(get_state_path(workspace, "folds", make_file_name(step.key)), ignore_errors=True)


def _split_file(file: TextFile, max_chars: int) -> list[TextFile]:
    texts = split_text(file.text, max_chars)
    names = (f"{file.path}, part {n}" if len(texts) > 1 else file.path for n in range(1, len(texts) + 1))
    return [TextFile(name, text, "") for name, text in zip(names, texts, strict=True)]


def _group_files(files: Sequence[TextFile], max_chars: int) -> Iterator[tuple[TextFile, ...]]:
    """Group with content-defined boundaries, so that one new file changes few groups."""
    group: list[TextFile] = []
    group_chars = 0
    for file in files:
        file_chars = len(file.text) + len(file.path) + FILE_OVERHEAD_CHARS
        is_boundary = zlib.crc32(file.path.encode(errors="replace")) % 8 == 0
        if group and (group_chars + file_chars > max_chars or (is_boundary and group_chars > max_chars // 2)):
            yield tuple(group)
            group, group_chars = [], 0
        group.append(file)
        group_chars += file_chars
    yield tuple(group)


def _hash_group(step: Step, inputs: Inputs, group: tuple[TextFile, ...], notes_chars: int) -> str:
    task = f"{notes_chars} {step.title} {step.instructions}".encode()
    data = _INPUTS.dump_json(Inputs(group, skills=inputs.skills), include=_DIGEST_FIELDS)
    return compute_sha256(task + data)[:32]


def _read_notes(file: Path, group: Sequence[TextFile]) -> TextFile:
    first_path = group[0].path.removeprefix("notes from ").removesuffix(" on")
    return TextFile(f"notes from {first_path} on", file.read_text(encoding="utf-8"), "")
