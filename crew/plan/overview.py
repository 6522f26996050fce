"""The workspace overview in the planner's prompt, within a character budget."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from os.path import splitext
from pathlib import Path

from crew.documents.context import read_context
from crew.errors import CrewError
from crew.workspace.paths import PathError
from crew.workspace.secrets.discovery import get_masker

MAX_DEPTH = 6
MIN_EXCERPT_CHARS = 400
FRAME_CHARS = 60  # the prompt's markup around an excerpt
MAX_FILE_CHARS = 1 << 20


@dataclass(frozen=True, slots=True)
class Excerpt:
    path: str
    text: str
    is_truncated: bool


def format_listing(files: Sequence[str], max_chars: int) -> str:
    """List every path if they fit; otherwise summarise large directories, at the greatest depth that fits."""
    files = [path for path in files if path.isprintable()]
    if sum(len(path) + 1 for path in files) <= max_chars:
        return "\n".join(files)
    best = _summarise_directory("", files)[: max(max_chars, 0)]
    for depth in range(1, MAX_DEPTH + 1):
        directories = defaultdict(list)
        for path in files:
            directories["".join(f"{name}/" for name in path.split("/")[:-1][:depth])].append(path)
        texts = (_format_directories(directories, max_paths) for max_paths in (25, 2))
        fitting = next((text for text in texts if len(text) <= max_chars), None)
        if fitting is None:
            break
        best = fitting
    return best


def _format_directories(directories: dict[str, list[str]], max_paths: int) -> str:
    return "\n".join(
        "\n".join(paths) if len(paths) <= max_paths else _summarise_directory(directory, paths)
        for directory, paths in sorted(directories.items())
    )


def _summarise_directory(directory: str, paths: Sequence[str]) -> str:
    extensions = Counter(splitext(path)[1] or "other" for path in paths).most_common(4)
    counts = ", ".join(f"{count} {extension}" for extension, count in extensions)
    return f"{directory or './'} has {len(paths)} files ({counts}), such as {paths[0]} and {paths[-1]}"


def read_excerpts(workspace: Path, paths: Sequence[str], max_chars: int) -> list[Excerpt]:
    """Read short files whole and the beginnings of long ones. Files that are not text are skipped."""
    texts = {}
    for path in paths[: max(max_chars, 0) // MIN_EXCERPT_CHARS]:
        with suppress(CrewError, PathError):
            texts[path] = get_masker(workspace).mask_text(read_context(workspace, path, MAX_FILE_CHARS).text)
    shares = {}
    for index, path in enumerate(sorted(texts, key=lambda path: len(texts[path]))):
        frame = len(path) + FRAME_CHARS
        shares[path] = max(min(len(texts[path]), max_chars // (len(texts) - index) - frame), 0)
        max_chars -= shares[path] + frame
    return [Excerpt(path, text[: shares[path]], shares[path] < len(text)) for path, text in texts.items()]
