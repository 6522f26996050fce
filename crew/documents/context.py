"""Read a context file of the workspace as text."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from crew.documents.decoding import decode_text
from crew.documents.extraction import DocumentError, Extraction
from crew.documents.formats import convert_to_text, get_format
from crew.workspace.files import FileError, compute_sha256, get_stamp, read_bytes
from crew.workspace.models import TextFile
from crew.workspace.paths import resolve_read_path

MAX_DOCUMENT_BYTES = 100_000_000
MAX_CHARACTER_BYTES = 4


def read_context(
    workspace: Path, path: str, char_budget: int | None = None, encoding: str | None = None
) -> TextFile:
    """A plain file that cannot fit `budget` characters is rejected by its size, before it is read."""
    max_bytes, limit_name = MAX_DOCUMENT_BYTES, f"the limit of {MAX_DOCUMENT_BYTES:,} for a document"
    if char_budget is not None and get_format(path) is None:
        max_bytes = MAX_CHARACTER_BYTES * (char_budget + 1)  # one more for a BOM
        limit_name = f"context_char_budget ({char_budget:,} characters)"
    data = read_bytes(resolve_read_path(workspace, path), path, max_bytes, limit_name)
    return convert_file(path, data, encoding)


def read_cached_context(workspace: Path, path: str, encoding: str | None) -> TextFile:
    """As `read_context`, for callers that read one file repeatedly."""
    return _read_version(workspace, path, encoding, get_stamp(workspace / path))


@lru_cache(maxsize=2)
def _read_version(workspace: Path, path: str, encoding: str | None, _stamp: tuple[int, ...]) -> TextFile:
    return read_context(workspace, path, encoding=encoding)


def convert_file(path: str, data: bytes, encoding: str | None = None) -> TextFile:
    extraction = Extraction(encoding)
    with _name_errors(path):
        text = convert_to_text(path, data, extraction)
    return TextFile(path, text, compute_sha256(data), warnings=extraction.list_warnings())


def decode_file(path: str, data: bytes, encoding: str | None) -> TextFile:
    """Decode `data` as plain text, whatever the suffix of `path`."""
    with _name_errors(path):
        return TextFile(path, decode_text(data, encoding), compute_sha256(data))


@contextmanager
def _name_errors(path: str) -> Iterator[None]:
    try:
        yield
    except DocumentError as error:
        raise FileError(f"{path} {error.cause}", error.remediation) from error
