"""The workspace's files, except those that git ignores."""

import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from pathlib import Path

from crew.workspace.files import list_entries
from crew.workspace.globs import compile_glob, get_literal_prefix
from crew.workspace.ignore import IgnoreRules, load_ignore_rules
from crew.workspace.paths import PathError, clean_path, resolve_read_path

_NEVER_LISTED = frozenset({".git", ".crew"})


def list_files(workspace: Path) -> list[str]:
    """Return the sorted paths of regular files, and of symlinks to regular files in `workspace`."""
    return sorted(_walk_files(workspace, "", load_ignore_rules(workspace), None))


def match_globs(workspace: Path, patterns: Sequence[str]) -> list[str]:
    """Return the sorted files that match one of `patterns` and no `!` pattern.

    An ignored file matches only if a pattern names it, or its ignored directory, literally.
    """
    included = (clean_path(pattern) for pattern in patterns if not pattern.startswith("!"))
    matched = {path for pattern in included for path in _match_pattern(workspace, pattern)}
    return sorted(remove_excluded(matched, patterns))


def select_matches(paths: Sequence[str], patterns: Sequence[str]) -> Iterable[str]:
    """Return those of the sorted `paths` that `patterns` match."""
    matched: set[str] = set()
    for pattern in patterns:
        start = get_literal_prefix(clean_path(pattern))
        candidates = paths[bisect_left(paths, start) : bisect_left(paths, start + "\U0010ffff")]
        if candidates and not pattern.startswith("!"):
            matched.update(filter(compile_glob(pattern), candidates))
    return remove_excluded(matched, patterns)


def is_matched(path: str, patterns: Sequence[str]) -> bool:
    """Return whether `patterns` match `path`, even if it is missing or ignored."""
    is_included = any(compile_glob(pattern)(path) for pattern in patterns if not pattern.startswith("!"))
    return is_included and path in remove_excluded([path], patterns)


def is_ignored(workspace: Path, path: str) -> bool:
    """Whether git ignores `path`, which need not exist. A directory's path has a trailing slash."""
    *directories, name = path.removesuffix("/").split("/")
    return _load_directory_rules(workspace, directories).is_ignored(name + "/" * path.endswith("/"))


def remove_excluded(paths: Iterable[str], patterns: Sequence[str]) -> Iterable[str]:
    """Remove the `paths` that a `!` pattern matches, and those in a directory that it matches."""
    for pattern in patterns:
        if pattern.startswith("!"):
            file, directory = (compile_glob(pattern[1:] + end, hidden=True) for end in ("", "/**"))
            paths = [path for path in paths if not (file(path) or directory(path))]
    return paths


def _match_pattern(workspace: Path, pattern: str) -> Iterator[str]:
    start = get_literal_prefix(pattern)
    names = start.split("/")[:-1]
    directory = "".join(f"{name}/" for name in names)
    if _NEVER_LISTED.intersection(names) or (directory and not _is_in_workspace(workspace, directory)):
        return
    matches = compile_glob(pattern)
    for literal in filter(matches, (start, pattern)):
        if _is_in_workspace(workspace, literal) and os.path.isfile(f"{workspace}/{literal}"):
            yield literal
    rules = _load_directory_rules(workspace, names)
    depth = None if "**" in pattern else pattern.count("/") - len(names)
    is_ignored_directory = bool(names) and rules.ignores_all_content()
    files = _walk_files(workspace, directory, None if is_ignored_directory else rules, depth)
    yield from filter(matches, files)


def _load_directory_rules(workspace: Path, names: Sequence[str]) -> IgnoreRules:
    return reduce(IgnoreRules.enter_directory, names, load_ignore_rules(workspace))


def _walk_files(workspace: Path, start: str, rules: IgnoreRules | None, depth: int | None) -> Iterator[str]:
    pending = [(start, rules, depth)]
    while pending:
        directory, rules, depth = pending.pop()
        for entry in list_entries(workspace / directory):
            if entry.name in _NEVER_LISTED:
                continue
            path = directory + entry.name
            if entry.is_dir(follow_symlinks=False):
                if depth != 0 and not (rules and rules.is_ignored(f"{entry.name}/")):
                    child_rules = rules and rules.enter_directory(entry.name)
                    pending.append((f"{path}/", child_rules, depth and depth - 1))
            elif _is_file(workspace, path, entry) and not (rules and rules.is_ignored(entry.name)):
                yield path


def _is_file(workspace: Path, path: str, entry: os.DirEntry[str]) -> bool:
    if entry.is_symlink():
        return _is_in_workspace(workspace, path) and os.path.isfile(entry)
    return entry.is_file()


def _is_in_workspace(workspace: Path, path: str) -> bool:
    try:
        resolve_read_path(workspace, path)
    except PathError:
        return False
    return True
