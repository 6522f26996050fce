"""The gather stage: reads the inputs of a step's executor and auditor."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from crew.documents.context import read_context
from crew.documents.parts import read_part
from crew.plan.step import Step
from crew.step.masking import mask_file
from crew.step.models import Gate, Inputs, Skill, StepError
from crew.workspace.files import UNREADABLE, FileError, decode_text_file, hash_file, read_bytes
from crew.workspace.listing import match_globs
from crew.workspace.models import TextFile
from crew.workspace.paths import PathError, resolve_write_path
from crew.workspace.receipt_store import get_receipt_store, is_output
from crew.workspace.secrets.discovery import get_masker

MAX_TARGET_BYTES = 2_000_000


def gather_inputs(
    step: Step, workspace: Path, *, char_budget: int, skills: tuple[Skill, ...], stale: Collection[str] = ()
) -> Inputs:
    with convert_file_errors():
        hashes, originals = read_write_set(step, workspace)
        paths = list_context_paths(step, workspace, stale)
        if step.context_globs and not paths and (step.collect or not originals):
            raise FileError(f"no file matches {', '.join(step.context_globs)}", "Correct the pattern.")
        max_chars = char_budget if step.needs_model and not step.reduce else None
        context = _read_context_files(
            step, workspace, paths, max_chars, sum(len(skill.body) for skill in skills)
        )
    masker = get_masker(workspace)
    return Inputs(tuple(mask_file(file, masker) for file in context), originals, hashes, skills)


@contextmanager
def convert_file_errors() -> Iterator[None]:
    """Convert FileError and PathError to StepError, so that only the current step fails."""
    try:
        yield
    except FileError as error:
        raise StepError(Gate.CONTEXT, error.cause, error.remediation) from None
    except PathError as error:
        raise StepError(Gate.CONTEXT, str(error)) from None


def list_context_paths(step: Step, workspace: Path, stale: Collection[str]) -> list[str]:
    """List the step's context files, then the current matches of its globs except `stale`."""
    paths = list(step.context_files)
    # An item that was skipped has no output.
    paths += (path for path in step.collected if os.path.lexists(f"{workspace}/{path}"))
    if step.context_globs:
        matches = set(match_globs(workspace, step.context_globs))
        written_paths = get_receipt_store(workspace).find_written_paths(step.context_globs) - matches
        matches.update(path for path in written_paths if is_output(workspace, path))
        paths += sorted(matches.difference(stale))
    targets = set(step.targets)
    targets.update(rename.source for rename in step.renames if rename.destination in step.targets)
    return [path for path in dict.fromkeys(paths) if path not in targets]


def read_write_set(step: Step, workspace: Path) -> tuple[dict[str, str | None], dict[str, TextFile]]:
    files = {path: resolve_write_path(workspace, path) for path in step.writes}
    hashes = {path: None if path in step.targets else hash_file(file) for path, file in files.items()}
    for path, file in files.items():
        _validate_write_path(step, workspace, path, file, hashes[path])
    sources = _map_rename_sources(step, files)
    originals = {}
    for target in step.targets:
        source = sources.get(target, target)
        if source != target:
            hashes[target] = hash_file(files[target])
        if files[source].exists():
            max_bytes = None if step.collect else MAX_TARGET_BYTES
            data = read_bytes(
                files[source], source, max_bytes, f"the limit of {MAX_TARGET_BYTES:,} for a target"
            )
            original = replace(decode_text_file(source, data), path=target)
            originals[target] = mask_file(original, get_masker(workspace))
            hashes[source] = originals[target].sha
    return hashes, originals


def _validate_write_path(step: Step, workspace: Path, path: str, file: Path, sha: str | None) -> None:
    if sha == UNREADABLE or (file.exists() and not file.is_file()):
        raise FileError(f"{path} is not a regular file that can be read", "A step changes only files.")
    if not (ancestor := next(parent for parent in file.parents if parent.exists())).is_dir():
        raise FileError(f"{path} cannot be created: {ancestor.name} is a file", "Choose another path.")
    removed = path in step.deletes or any(path == rename.source for rename in step.renames)
    if removed and (workspace / path).is_symlink():
        raise FileError(f"{path} is a symlink, which a step cannot delete or rename", "Do that manually.")


def _map_rename_sources(step: Step, files: dict[str, Path]) -> dict[str, str]:
    """Map each rename's destination to its source, omitting renames that are already done."""
    sources = {}
    for rename in step.renames:
        source, destination = files[rename.source], files[rename.destination]
        if not source.exists():
            if not destination.exists():
                raise FileError(f"{rename.source} does not exist", "Correct its name in rename_files.")
        elif destination.exists() and source.samefile(destination):
            cause = f"{rename.source} and {rename.destination} are the same file here"
            raise FileError(cause, "Rename it in two steps, through a temporary name.")
        else:
            sources[rename.destination] = rename.source
    return sources


def _read_context_files(
    step: Step, workspace: Path, paths: list[str], char_budget: int | None, used_chars: int
) -> tuple[TextFile, ...]:
    files = []
    _validate_budget(char_budget, used_chars, "its skills")
    for path in paths:
        if step.part and path == step.item:
            part = read_part(workspace, path, *step.part, step.encoding)  # its ends can cut a secret
            files.append(replace(part, text=get_masker(workspace).mask_output(part.text)))
        else:
            files.append(read_context(workspace, path, char_budget, step.encoding))
        used_chars += len(files[-1].text)
        _validate_budget(char_budget, used_chars, path)
    return tuple(files)


def _validate_budget(max_chars: int | None, chars: int, last: str) -> None:
    if max_chars is not None and chars > max_chars:
        cause = f"with {last} the context has {chars:,} characters, over context_char_budget ({max_chars:,})"
        advice = 'Remove context files, set "split" or "reduce", or raise run.context_char_budget.'
        raise FileError(cause, advice)
