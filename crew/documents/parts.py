"""Split text that exceeds the context budget into parts."""

from dataclasses import replace
from pathlib import Path

from crew.documents.context import read_cached_context
from crew.workspace.models import TextFile


def count_parts(length: int, char_budget: int) -> int:
    """Return how many parts a text of `length` needs for each to fit `budget` characters."""
    if length <= char_budget:
        return 1
    # A part can be a tenth longer than its share, since it begins at a separator.
    return -(-length // max(1, char_budget * 10 // 11))


def split_text(text: str, char_budget: int) -> list[str]:
    part_count = count_parts(len(text), char_budget)
    return [_slice_part(text, number, part_count) for number in range(1, part_count + 1)]


def read_part(
    workspace: Path, path: str, number: int, part_count: int, encoding: str | None = None
) -> TextFile:
    """Return part `number`, from 1. Each part has the hash and the warnings of the whole file."""
    file = read_cached_context(workspace, path, encoding)
    return replace(file, text=_slice_part(file.text, number, part_count))


def _slice_part(text: str, number: int, part_count: int) -> str:
    return text[_find_boundary(text, number - 1, part_count) : _find_boundary(text, number, part_count)]


def _find_boundary(text: str, index: int, part_count: int) -> int:
    even_offset = len(text) * index // part_count
    if 0 < index < part_count:
        min_offset = even_offset - len(text) // part_count // 10
        for separator in ("\n\n", "\n", ". ", "。", " "):
            if (offset := text.rfind(separator, min_offset, even_offset)) >= 0:
                return offset + len(separator)
    return even_offset
