"""The `fs` tools: read, search and edit the workspace through the step's overlay."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from heapq import nlargest

from crew.agent.context import ToolContext
from crew.agent.models import Result, ToolError
from crew.agent.overlay_files import OverlayFiles
from crew.agent.tool import build_tools
from crew.step.masking import unmask_files
from crew.step.models import StepError
from crew.step.reply.edits import Edit, apply_edits
from crew.workspace.diff import split_lines
from crew.workspace.files import FileError
from crew.workspace.paths import PathError
from crew.workspace.secrets.discovery import get_masker

HEADER_CHARS = 200  # reserved in each result for the JSON header line
LINE_CHARS = 200
COMPARED_PATHS = 200
_FINISH_HINT = "Call finish when the task is done."


def read_file(context: ToolContext, path: str, start: int = 1, end: int = 0) -> Result:
    """Show a file, or its lines from start to end."""
    with _open_overlay(context) as overlay:
        path = _resolve_existing(overlay, path)
        lines = split_lines(get_masker(context.workspace).mask_text(overlay.read_tracked(path)))
    start = max(int(start), 1)
    if lines and start > len(lines):
        if _take_lines(lines, context)[1]:
            raise ToolError(f"{path} ends at line {len(lines)}.")
        start, end = 1, 0  # given only the line count, a small model guesses again
    shown_lines, _ = _take_lines(lines[start - 1 : int(end) if end >= start else None], context)
    part = {"start": start, "end": start + len(shown_lines) - 1, "lines": len(lines)}
    is_whole = len(shown_lines) == len(lines)
    result = Result({"path": path} | ({} if is_whole else part), "".join(shown_lines))
    if is_whole and len(str(result)) <= context.output_chars and (sha := context.loop.seen.get(path)):
        context.update_loop(seen_whole=context.loop.seen_whole | {path: sha})
    return result


def list_files(context: ToolContext, path: str = "") -> Result:
    """List the files, or those in a folder or glob."""
    with _open_overlay(context) as overlay:
        paths = overlay.list_paths(path)
    shown_lines, has_more = _take_lines((f"{path}\n" for path in paths), context)
    return Result(
        {"files": len(paths)} | ({"shown": len(shown_lines)} if has_more else {}), "".join(shown_lines)
    )


def search_files(context: ToolContext, text: str, path: str = "") -> Result:
    """Find the lines that hold this exact text."""
    if not text.strip():
        raise ToolError("Give the text to search for.")
    with _open_overlay(context) as overlay:
        shown_lines, has_more = _take_lines(_search_lines(context, overlay, text.casefold(), path), context)
    return Result({"matches": len(shown_lines)} | ({"more": True} if has_more else {}), "".join(shown_lines))


def edit_file(context: ToolContext, path: str, old: str, new: str) -> Result:
    """Replace old, copied from the file, with new."""
    with _open_overlay(context) as overlay:
        path = _resolve_existing(overlay, path)
        before = overlay.claim_path(path)
        text = apply_edits(path, before or "", [Edit(_normalize_newlines(old), _normalize_newlines(new))])
        unmask_files({path: text}, context.inputs, context.workspace)  # rejects a misplaced mask
        overlay.store_text(path, before, text)
    return Result({"edited": path}, _FINISH_HINT)


def write_file(context: ToolContext, path: str, content: str) -> Result:
    """Write a whole file."""
    with _open_overlay(context) as overlay:
        path = overlay.resolve_path(path)
        before = overlay.claim_path(path)
        overlay.require_seen(path)
        unmask_files({path: content}, context.inputs, context.workspace)  # rejects a misplaced mask
        overlay.store_text(path, before, _normalize_newlines(content), is_rewrite=True)
    return Result({"written": path}, _FINISH_HINT)


def format_example(context: ToolContext) -> str:
    """Format an example call on a target. Without one, small models invent paths."""
    overlay = OverlayFiles(context)
    writable_paths = (path for path in overlay.list_paths("") if context.step.may_write(path))
    if not (path := next(writable_paths, None)):
        return '{"name": "fs.list", "arguments": {}}'
    return json.dumps({"name": "fs.read", "arguments": {"path": path}}, ensure_ascii=False)


@contextmanager
def _open_overlay(context: ToolContext) -> Iterator[OverlayFiles]:
    """Yield the overlay. On failure, restore `context.inputs` and raise ToolError."""
    inputs = context.inputs
    try:
        yield OverlayFiles(context)
    except (ToolError, PathError, FileError, StepError, OSError) as error:
        context.inputs = inputs
        if isinstance(error, StepError):
            raise ToolError(f"{error.failure.cause}\n{error.failure.detail}".strip()) from None
        raise ToolError(error.cause if isinstance(error, FileError) else str(error)) from None


def _resolve_existing(overlay: OverlayFiles, raw_path: str) -> str:
    try:
        if overlay.has_path(path := overlay.resolve_path(raw_path)):
            return path
        cause = "There is no such file."
    except PathError as error:
        cause = f"{error}."
    similar = _find_similar_paths(raw_path[-100:], overlay.list_paths(""))
    raise ToolError(f"{cause}{' There are: ' if similar else ''}{', '.join(similar)}")


def _find_similar_paths(query: str, paths: list[str]) -> list[str]:
    """Return the `paths` most similar to `query`. difflib is slow, so prefilter by shared trigrams."""
    trigrams = {query[start : start + 3] for start in range(len(query) - 2)}
    candidates = nlargest(COMPARED_PATHS, paths, key=lambda p: (sum(t in p for t in trigrams), -len(p)))
    return get_close_matches(query, candidates, 5, 0.3)


def _normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n")


def _search_lines(context: ToolContext, overlay: OverlayFiles, query: str, pattern: str) -> Iterator[str]:
    deadline = time.monotonic() + context.settings.agent.tool_timeout
    masker = get_masker(context.workspace)
    for path in overlay.list_paths(pattern):
        context.abort.raise_if_triggered()
        if time.monotonic() > deadline:
            raise ToolError("The search took too long. Give a folder as its path.")
        try:
            text = masker.mask_text(overlay.get_text(path))
            if query not in text.casefold():
                continue
            overlay.resolve_path(path)  # rejects a symlink to a private path
        except (FileError, PathError):
            continue
        if path not in context.loop.seen:
            overlay.read_tracked(path)  # records its hash, as its lines are now inputs of the step
        for number, line in enumerate(split_lines(text), 1):
            if query in line.casefold():
                yield f"{path}:{number}: {line.strip()[:LINE_CHARS]}\n"


def _take_lines(lines: Iterable[str], context: ToolContext) -> tuple[list[str], bool]:
    """Return the leading `lines` that fit the output limit, and whether any were omitted."""
    remaining_chars, shown_lines = context.output_chars - HEADER_CHARS, list[str]()
    for line in lines:
        remaining_chars -= len(line)
        if remaining_chars < 0 and shown_lines:
            return shown_lines, True
        shown_lines.append(line)
    return shown_lines, False


TOOLS = build_tools(
    "fs", read=read_file, list=list_files, search=search_files, edit=edit_file, write=write_file
)
