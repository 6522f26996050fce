"""Masks the secrets in a step's inputs, and restores their values in the files that it writes."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from crew.step.models import Gate, Inputs, StepError
from crew.workspace.files import compute_sha256, encode_text_file
from crew.workspace.models import TextFile
from crew.workspace.secrets.discovery import get_masker, is_credential_file
from crew.workspace.secrets.masker import MASK_PATTERN, MASK_PREFIX, Masker
from crew.workspace.transaction import ConflictError


def mask_file(file: TextFile, masker: Masker) -> TextFile:
    """Return `file` with its text masked. `sha` remains the hash of the bytes on disk."""
    return replace(file, text=masker.mask_text(file.text))


def mask_modified_text(text: str, previous: str, masker: Masker) -> str:
    """Mask a target that a check modified. A value that the model itself wrote in `previous` stays."""

    def choose_spelling(match: re.Match[str]) -> str:
        value = masker.unmask_text(match[0])
        return value if value in previous and match[0] not in previous else match[0]

    return MASK_PATTERN.sub(choose_spelling, masker.mask_text(text))


def unmask_files(files: Mapping[str, str], inputs: Inputs, workspace: Path) -> dict[str, str]:
    """Return `files` with the value of each mask.

    Raise StepError for a mask whose value the file may not have, and ConflictError if the value has changed.
    """
    return {path: _unmask_text(path, text, inputs, workspace) for path, text in files.items()}


def _unmask_text(path: str, text: str, inputs: Inputs, workspace: Path) -> str:
    if MASK_PREFIX not in text.upper():
        return text
    masker, unexplained = get_masker(workspace), set(MASK_PATTERN.findall(text))
    for source in (*inputs.originals.values(), *inputs.context):
        # A value may move between ordinary files, but never out of a credential file.
        if is_credential_file(source.path) and not is_credential_file(path):
            continue
        if masks := unexplained.intersection(MASK_PATTERN.findall(source.text)):
            if not _is_reversible(source, masks, inputs, masker, workspace):
                raise ConflictError([source.path])
            unexplained -= masks
    if unexplained:
        raise StepError(
            Gate.REPLY,
            f"{path} has a mask in place of a secret value: {min(unexplained)}",
            "Copy a mask exactly, and only from the file that you are changing. "
            "Anywhere else, load the value at run time instead of writing it.",
        )
    return masker.unmask_text(text)


def _is_reversible(
    source: TextFile, masks: set[str], inputs: Inputs, masker: Masker, workspace: Path
) -> bool:
    """Return False if a credential file changed after `source` was masked. Literal mask-like text passes."""
    if source is inputs.originals.get(source.path):
        return compute_sha256(encode_text_file(masker.unmask_text(source.text), source)) == source.sha
    file = workspace / source.path
    return all(masker.has_value(m) or (file.is_file() and m.encode() in file.read_bytes()) for m in masks)
