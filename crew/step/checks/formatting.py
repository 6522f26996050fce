"""Adopts the changes that a check, such as a formatter, makes to targets."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from crew.plan.step import Check, Step
from crew.sandbox import Sandbox
from crew.sandbox.base import read_sandbox_file
from crew.step.masking import mask_modified_text
from crew.step.models import Attempt, Gate, StepError
from crew.step.reply.document import read_document
from crew.workspace.files import FileError, decode_text_file
from crew.workspace.models import Change
from crew.workspace.secrets.masker import Masker

MAX_MODIFIED_BYTES = 64 << 20


def stage_targets(changes: Sequence[Change], workspace: Path, paths: Collection[str]) -> list[Change]:
    """Add the targets that the attempt leaves unchanged, so that `read_targets` finds every target."""
    staged = list(changes)
    for path in set(paths) - {change.path for change in changes}:
        with suppress(FileNotFoundError):  # applying the attempt detects the conflict
            staged.append(Change(path, None, (workspace / path).read_bytes()))
    return staged


def read_targets(sandbox: Sandbox, workspace: Path, paths: Collection[str]) -> dict[str, bytes | None]:
    root = workspace.resolve()
    real_paths = {path: (root / path).resolve().relative_to(root) for path in paths}  # as they are staged
    return {p: read_sandbox_file(sandbox.written_root, real_paths[p], MAX_MODIFIED_BYTES) for p in paths}


def adopt_modified_targets(
    step: Step, attempt: Attempt, check: Check, modified: Mapping[str, bytes | None], masker: Masker
) -> Attempt:
    """Return `attempt` with the `modified` bytes that `check` wrote. Raise StepError if they are invalid."""
    files, verbatim_files = dict(attempt.files or {}), dict(attempt.verbatim_files)
    for path, data in modified.items():
        if data is None or (files[path].strip() and not data.strip()):
            cause = f"`{check.text}` {'deleted' if data is None else 'emptied'} {path}"
            detail = "A target must keep its content while the checks run."
            raise StepError(Gate.CHECK, cause, detail, check.text)
        try:
            text = decode_text_file(path, data).text
            verbatim_files[path] = mask_modified_text(data.decode(), files[path], masker)
            files[path] = mask_modified_text(text, files[path], masker)
            if step.output_schema is not None:
                document = read_document(files[path], path, step.output_schema)
                if document.strip() != files[path].strip():  # read_document also unwraps a reply
                    raise StepError(Gate.CHECK, "it holds text outside the JSON document")
        except (FileError, StepError) as error:
            cause = f"`{check.text}` left {path} invalid"
            raise StepError(Gate.CHECK, cause, str(error), check.text) from None
    return replace(attempt, files=files, verbatim_files=verbatim_files)
