"""Validation of a step's paths against the workspace."""

from collections.abc import Collection, Iterator
from enum import StrEnum
from pathlib import Path

from crew.documents.context import MAX_CHARACTER_BYTES, read_context
from crew.documents.formats import get_format
from crew.plan.errors import PlanIssue
from crew.plan.step import Step
from crew.plan.tree import PathKind, ProjectedTree
from crew.workspace.files import FileError
from crew.workspace.paths import PathError

_NOT_A_FILE = {
    PathKind.MISSING: "does not exist, and no earlier step writes it",
    PathKind.DIRECTORY: "is a directory; name its files",
    PathKind.SPECIAL: "is not a regular file",
}


class _Role(StrEnum):
    CONTEXT = "context file"
    MUTATED = "must_fail_without"
    TARGET = "target"
    DELETED = "file to delete"
    RENAME_SOURCE = "file to rename"
    RENAME_DESTINATION = "new name"


def find_file_errors(
    step: Step, tree: ProjectedTree, own_files: Collection[str], *, is_done: bool
) -> Iterator[PlanIssue]:
    """Yield the errors in the paths of `step`. With `is_done`, validate only where they resolve to."""
    for role, path, write, must_exist in _list_path_uses(step):
        try:
            resolved = tree.resolve_path(path, write=write)
        except PathError as error:
            reason: str | None = error.reason
        else:
            if write and resolved.casefold() in own_files:
                reason = "is the plan or the config itself, which no step may change"
            elif is_done or (path == step.item and not write):
                continue
            elif write and must_exist and resolved != path and Path(tree.root, path).is_symlink():
                reason = "is a symlink; delete or rename it manually"
            else:
                reason = _find_state_error(role, path, tree, must_exist)
        if reason:
            kind = f"{role} {reason}" if step.item else ""
            yield PlanIssue(f"step {step.id}", f"{role} {path!r} {reason}", kind)


def _list_path_uses(step: Step) -> Iterator[tuple[_Role, str, bool, bool]]:
    """Yield each path's role, the path, whether the step writes it, and whether it must exist."""
    yield from ((_Role.CONTEXT, path, False, True) for path in step.context_files)
    if mutated := step.must_fail_without:
        yield _Role.MUTATED, mutated, False, mutated not in step.targets
    yield from ((_Role.TARGET, path, True, False) for path in step.targets)
    yield from ((_Role.DELETED, path, True, True) for path in step.deletes)
    for rename in step.renames:
        yield _Role.RENAME_SOURCE, rename.source, True, True
        yield _Role.RENAME_DESTINATION, rename.destination, True, False


def _find_state_error(role: _Role, path: str, tree: ProjectedTree, must_exist: bool) -> str | None:
    kind = tree.get_kind(path)
    if kind is PathKind.FILE:
        return "is taken by another file" if role is _Role.RENAME_DESTINATION else None
    if kind is not PathKind.MISSING:
        return _NOT_A_FILE[kind]
    if must_exist and not tree.may_be_created(path):
        return "is deleted or renamed by an earlier step" if path in tree.changed else _NOT_A_FILE[kind]
    blocker = tree.find_file_ancestor(path)
    return blocker and f"needs the directory {blocker!r}, which is a file"


def find_budget_error(
    paths: Collection[str], skill_chars: int, char_budget: int, tree: ProjectedTree
) -> str | None:
    """Compare the context with `budget`, ignoring files not yet written and unextracted documents."""
    plain = (path for path in paths if path not in tree.changed and get_format(path) is None)
    sizes = {path: tree.get_size(path) for path in plain if tree.get_kind(path) is PathKind.FILE}
    if sum(sizes.values()) + skill_chars <= char_budget:
        return None
    too_large_to_read = sum(sizes.values()) > char_budget * MAX_CHARACTER_BYTES + 3 * len(sizes)
    if not too_large_to_read:
        sizes = {path: size and _count_chars(Path(tree.root), path) for path, size in sizes.items()}
    total = sum(sizes.values()) + skill_chars
    if total <= char_budget:
        return None
    largest = f" (the largest file is {max(sizes, key=sizes.__getitem__)!r})" if sizes else ""
    return (
        f"context and skills come to {total:,} {'bytes' if too_large_to_read else 'characters'}{largest}, "
        f"over the context_char_budget of {char_budget:,}; list fewer files, or set split or reduce"
    )


def _count_chars(workspace: Path, path: str) -> int:
    try:
        return len(read_context(workspace, path).text)
    except (FileError, PathError):  # reported separately
        return 0
