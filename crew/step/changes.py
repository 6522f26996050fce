"""Converts an attempt to file changes or to a diff."""

from collections.abc import Mapping
from pathlib import Path

from crew.plan.step import Rename, Step
from crew.step.masking import unmask_files
from crew.step.models import Inputs
from crew.workspace.diff import format_unified_diff
from crew.workspace.files import compute_sha256, encode_text_file, get_file_mode, hash_file
from crew.workspace.models import Change
from crew.workspace.paths import resolve_read_path
from crew.workspace.transaction import ConflictError, recover_workspace

FileTexts = Mapping[str, str]  # by path


def build_changes(
    step: Step, inputs: Inputs, files: FileTexts, workspace: Path, verbatim_files: FileTexts | None = None
) -> list[Change]:
    """Return the changes that write `files` and perform the step's deletes and renames."""
    renames = _list_pending_renames(step, inputs)
    if renames:
        recover_workspace(workspace)  # an interrupted transaction may have moved a source to its backups
    contents: dict[str, bytes | None] = dict.fromkeys([*step.deletes, *(rename.source for rename in renames)])
    for rename in renames:
        if rename.destination not in step.targets:
            contents[rename.destination] = _read_renamed_file(workspace, rename, inputs)
    for target, text in unmask_files(files, inputs, workspace).items():
        contents[target] = encode_text_file(text, inputs.originals.get(target))
    for target, text in unmask_files(verbatim_files or {}, inputs, workspace).items():
        contents[target] = text.encode()
    sources = {rename.destination: rename.source for rename in renames}
    changes = []
    for path, content in contents.items():
        before = inputs.hashes[path]
        if before != hash_content(content):
            source = sources.get(path, path)
            mode = None if content is None else get_file_mode(resolve_read_path(workspace, source))
            changes.append(Change(path, before, content, mode, sources.get(path)))
    return changes


def hash_content(content: bytes | None) -> str | None:
    return None if content is None else compute_sha256(content)


def format_diff(step: Step, inputs: Inputs, files: FileTexts) -> str:
    """Format `files` as a unified diff. Renamed and deleted files may be binary, so they are only named."""
    renames, originals = _list_pending_renames(step, inputs), inputs.original_texts
    parts = [f"rename from {rename.source}\nrename to {rename.destination}\n" for rename in renames]
    parts += [f"deleted file {path}\n" for path in step.deletes if inputs.hashes[path] is not None]
    parts += [format_unified_diff(path, originals.get(path), text) for path, text in files.items()]
    return "".join(parts)


def _list_pending_renames(step: Step, inputs: Inputs) -> list[Rename]:
    return [rename for rename in step.renames if inputs.hashes[rename.source] is not None]


def _read_renamed_file(workspace: Path, rename: Rename, inputs: Inputs) -> bytes:
    sha = inputs.hashes[rename.source]
    for path in (rename.source, rename.destination):  # the latter if already applied
        file = resolve_read_path(workspace, path)
        if hash_file(file) == sha and compute_sha256(data := file.read_bytes()) == sha:
            return data
    raise ConflictError([rename.source])
