"""Selection of a for_each step's files, done once when the plan is submitted."""

import os
import re
import stat
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from crew.documents.context import read_context
from crew.documents.decoding import decode_text
from crew.documents.extraction import DocumentError
from crew.documents.formats import get_format
from crew.documents.parts import count_parts
from crew.errors import CrewError
from crew.plan.budget import get_context_budget
from crew.plan.placeholders import PLACEHOLDER, ItemValues, add_part_suffix, compile_path, has_placeholder
from crew.plan.schema import MAX_STEPS, Plan, PlanStep
from crew.settings.schema import Settings
from crew.workspace.globs import get_literal_prefix
from crew.workspace.listing import match_globs
from crew.workspace.paths import PathError, clean_path

MAX_SEARCHED_BYTES = 64 << 20


@dataclass(frozen=True, slots=True)
class Item:
    path: str
    size: int  # in bytes; for a part, its share of the file
    part: tuple[int, int] | None = None  # (1-based index, part count)


def select_items(
    plan: Plan, workspace: Path, own_files: Collection[str], settings: Settings
) -> dict[int, list[Item]]:
    """Return the items of each for_each step, by step id. Pre-flight reports a step without items."""
    selected: dict[int, list[Item]] = {}
    count = sum(step.for_each is None for step in plan.steps)
    for step in plan.steps:
        if step.for_each is None:
            continue
        paths = [path for path in match_globs(workspace, step.globs) if path not in own_files]
        items = _exclude_outputs(step, list(_stat_items(workspace, paths)))
        if step.containing:
            pattern = re.compile(step.containing, re.MULTILINE)
            items = [item for item in items if _matches_content(workspace, item, pattern, step.encoding)]
        if step.split and count + len(items) <= MAX_STEPS:
            max_chars = _get_part_budget(step, workspace, settings)
            parts = [
                part for item in items for part in _split_item(workspace, item, max_chars, step.encoding)
            ]
            items = _exclude_outputs(step, parts)
        selected[step.id] = items
        count += len(items)
        if count > MAX_STEPS:
            cause = f"Step {step.id} expands the plan to {count:,} steps; the limit is {MAX_STEPS:,}."
            raise CrewError(cause, "Narrow its for_each, and do the rest in another run.")
    return selected


def _stat_items(workspace: Path, paths: Sequence[str]) -> Iterator[Item]:
    root, matched = os.path.realpath(workspace), set(paths)
    for path in paths:
        try:
            status = os.lstat(f"{root}/{path}")
            if stat.S_ISLNK(status.st_mode):
                # Skip a symlink to a matched file, which would otherwise be processed twice.
                resolved = os.path.relpath(os.path.realpath(f"{root}/{path}"), root)
                if resolved in matched:
                    continue
                matched.add(resolved)
                status = os.stat(f"{root}/{path}")
        except OSError:
            continue
        # A name that is not UTF-8 cannot be stored. Once escaped, it fails only its own item.
        name = path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")
        yield Item(name, status.st_size)


def _exclude_outputs(step: PlanStep, items: list[Item]) -> list[Item]:
    """Drop the outputs of an earlier run of `step`, except items that it edits in place."""
    templates = [*step.target_files, *(rename.destination for rename in step.rename_files)]
    renderers = [(compile_path(template), "{{part}}" in template) for template in templates]
    outputs: set[str] = set()
    in_place: set[str] = set()
    for item in items:
        part = item.part[0] if item.part else 0
        values = ItemValues.from_path(item.path, part or 1)
        for render, has_part in renderers:
            output = add_part_suffix(render(values), part) if part and not has_part else render(values)
            (in_place if output == item.path else outputs).add(output)
    is_orphan = _compile_orphan_pattern(step, templates).fullmatch
    outputs.update(item.path for item in items if is_orphan(item.path))
    # An in-place item that another item also writes is kept, so that pre-flight reports the conflict.
    return [item for item in items if item.path in in_place or item.path not in outputs]


def _compile_orphan_pattern(step: PlanStep, templates: Sequence[str]) -> re.Pattern[str]:
    """Match the outputs of deleted items, in output directories that for_each does not name."""
    glob_prefixes = [get_literal_prefix(clean_path(glob)) for glob in step.globs if not glob.startswith("!")]
    patterns = []
    for template in map(clean_path, filter(has_placeholder, templates)):
        segments = PLACEHOLDER.split(template)
        directory = segments[0].rpartition("/")[0]
        if directory and not any(prefix.startswith(f"{directory}/") for prefix in glob_prefixes):
            segments[::2] = map(re.escape, segments[::2])
            segments[1::2] = [".+" if name in ("item", "dir") else "[^/]+" for name in segments[1::2]]
            patterns.append("".join(segments))
    return re.compile("|".join(patterns))


def _matches_content(workspace: Path, item: Item, pattern: re.Pattern[str], encoding: str | None) -> bool:
    """Search `item` for `pattern`. An unsearchable file matches, so that its step fails visibly."""
    if item.size > MAX_SEARCHED_BYTES:
        return True
    try:
        # HTML is searched as source, since a step may concern its markup.
        if get_format(item.path) in (None, "html"):
            return _search_source((workspace / item.path).read_bytes(), pattern, encoding)
        return pattern.search(read_context(workspace, item.path, encoding=encoding).text) is not None
    except (CrewError, OSError, PathError):
        return True


def _search_source(data: bytes, pattern: re.Pattern[str], encoding: str | None) -> bool:
    try:
        return pattern.search(decode_text(data, encoding)) is not None
    except DocumentError:
        # Only an ASCII pattern can be ruled out without knowing the encoding.
        is_undecidable = not pattern.pattern.isascii() and b"\0" not in data
        return is_undecidable or pattern.search(data.decode(errors="replace")) is not None


def _get_part_budget(step: PlanStep, workspace: Path, settings: Settings) -> int:
    """Return the budget left for one part, after the shared context and skills."""
    max_chars = get_context_budget(settings, step.executor)
    paths = match_globs(workspace, [entry for entry in step.context_files if not has_placeholder(entry)])
    shared_size = sum(item.size for item in _stat_items(workspace, paths))
    return max(
        max_chars - shared_size - len(step.skills) * settings.skills.max_skill_chars, max_chars // 4, 1
    )


def _split_item(workspace: Path, item: Item, max_chars: int, encoding: str | None) -> list[Item]:
    try:
        count = count_parts(len(read_context(workspace, item.path, encoding=encoding).text), max_chars)
    except (CrewError, OSError, PathError):
        return [item]  # the item's own step reports the error
    if count <= 1:
        return [item]
    return [replace(item, size=item.size // count, part=(n, count)) for n in range(1, count + 1)]
