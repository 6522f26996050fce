"""Converts an attempt's changes to the files that a sandbox writes or removes."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from crew.workspace.files import get_file_mode
from crew.workspace.models import Change


@dataclass(frozen=True, slots=True)
class StagedFile:
    path: Path  # relative to the project root, with symlinks resolved
    content: bytes | None  # None if the attempt deletes it
    mode: int | None = None

    def write(self, root: Path) -> None:
        assert self.content is not None
        (file := root / self.path).write_bytes(self.content)
        if self.mode is not None:
            file.chmod(self.mode)


def list_staged_files(changes: Sequence[Change], workspace: Path, project_root: Path) -> list[StagedFile]:
    """Return the files to remove, followed by the files to write."""
    files: list[StagedFile] = []
    for change in changes:
        path, is_written = workspace / change.path, change.content is not None
        real = path.resolve() if is_written else path.parent.resolve() / path.name
        mode = get_file_mode(real) if is_written and change.mode is None else change.mode
        files.append(StagedFile(real.relative_to(project_root), change.content, mode))
        files += (StagedFile(cached.relative_to(project_root), None) for cached in _find_bytecode(real))
    return sorted(files, key=lambda file: file.content is not None)


def _find_bytecode(file: Path) -> Iterator[Path]:
    """Yield the bytecode of `file`. Python would reuse it for a source with the same size and mtime."""
    cache = file.parent / "__pycache__"
    if file.suffix == ".py" and cache.is_dir() and not cache.is_symlink():
        yield from (cache / name for name in os.listdir(cache) if name.startswith(f"{file.stem}."))
