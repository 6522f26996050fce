"""Git's ignore rules for one directory. They are evaluated in process, so they also apply without git."""

import codecs
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

from crew.workspace.repository import (
    Repository,
    find_repository,
    get_user_config_directory,
    list_tracked_paths,
    open_repository,
    read_config,
)

_UNLISTED_NAME = "\0"  # only a pattern that ignores a directory's whole content matches it
# For git, a pattern with an empty segment, a trailing backslash or an unclosed bracket matches nothing.
_WELL_FORMED = re.compile(r"(?!.*//)(?:\\.|\[.[^\]]*\]|[^\\\[])*")


@dataclass(frozen=True, slots=True)
class _PatternFile:
    """The lines of an ignore file as regular expressions. Group `nN` or `iN` is line N, negated or not."""

    by_name: re.Pattern[str]
    by_path: re.Pattern[str]

    def match_entry(self, path: str, name: str) -> bool | None:
        """Return whether the last matching line ignores the entry, or None if no line matches."""
        if not path.isascii():  # git matches bytes
            path, name = (os.fsencode(text).decode("latin-1") for text in (path, name))
        matches = filter(None, (self.by_name.match(name), self.by_path.match(path)))
        group = max((match.lastgroup or "" for match in matches), key=lambda name: int(name[1:]), default="")
        return group.startswith("i") if group else None


@dataclass(frozen=True)
class IgnoreRules:
    """The rules that apply to the entries of one directory."""

    root: Path  # of the repository, or else of the workspace
    repository: Repository | None
    prefix: str = ""  # the directory relative to `root`, with a trailing slash unless empty
    pattern_files: tuple[tuple[str, _PatternFile], ...] = ()  # with their prefixes, by falling precedence
    is_excluded: bool = False  # the directory or an ancestor matches a pattern
    ignore_case: bool = False

    def is_ignored(self, name: str) -> bool:
        """`name` has a trailing slash if it is a directory. Tracked files are never ignored."""
        return self._matches_pattern(name) and self.prefix + name.removesuffix("/") not in self._tracked_paths

    def ignores_all_content(self) -> bool:
        return self._matches_pattern(_UNLISTED_NAME)

    def enter_directory(self, name: str) -> "IgnoreRules":
        if not self.is_ignored(f"{name}/") and (nested := open_repository(self.root / self.prefix / name)):
            return _load_root_rules(nested.root, nested)
        child = replace(self, prefix=f"{self.prefix}{name}/", is_excluded=self._matches_pattern(f"{name}/"))
        return child._add_gitignore()

    def _matches_pattern(self, name: str) -> bool:
        if self.is_excluded:
            return True
        for prefix, pattern_file in self.pattern_files:
            if (verdict := pattern_file.match_entry(self.prefix[len(prefix) :] + name, name)) is not None:
                return verdict
        return False

    @cached_property
    def _tracked_paths(self) -> frozenset[str]:
        return list_tracked_paths(self.repository) if self.repository else frozenset()

    def _add_gitignore(self) -> "IgnoreRules":
        file = self.root / self.prefix / ".gitignore"
        return self if os.path.islink(file) else self._add_file(file)

    def _add_file(self, file: Path) -> "IgnoreRules":
        with suppress(OSError):
            if file.is_file() and (data := file.read_bytes().removeprefix(codecs.BOM_UTF8)):
                added = (self.prefix, _compile_patterns(data.decode("latin-1"), self.ignore_case))
                return replace(self, pattern_files=(added, *self.pattern_files))
        return self


def load_ignore_rules(workspace: Path) -> IgnoreRules:
    """Return the rules for the top directory of `workspace`."""
    directory = workspace.resolve()
    if not (repository := find_repository(directory)):
        return _load_root_rules(directory, None)
    rules = _load_root_rules(repository.root, repository)
    for name in directory.relative_to(repository.root).parts:
        rules = rules.enter_directory(name)
    # Choosing a wholly ignored directory as the workspace selects its files, as naming it in a glob does.
    if rules.prefix and rules.ignores_all_content() and rules.is_ignored(f"{_UNLISTED_NAME}/"):
        return _load_root_rules(directory, None)
    return rules


def _load_root_rules(root: Path, repository: Repository | None) -> IgnoreRules:
    if not repository:
        return IgnoreRules(root, None)._add_gitignore()
    config = read_config(repository)
    rules = IgnoreRules(root, repository, ignore_case=config.get("core.ignorecase") == "true")
    user_excludes = config.get("core.excludesfile", get_user_config_directory() / "ignore")
    for file in (root / os.path.expanduser(user_excludes), repository.common_directory / "info/exclude"):
        rules = rules._add_file(file)
    return rules._add_gitignore()


@lru_cache(maxsize=512)
def _compile_patterns(text: str, ignore_case: bool) -> _PatternFile:
    from wcmatch import glob  # not needed at CLI start-up

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX | (glob.IGNORECASE if ignore_case else glob.CASE)
    by_name: list[str] = []
    by_path: list[str] = []
    for index, raw_line in reversed(list(enumerate(re.split(r"\r?\n", text)))):
        line = re.sub(r"(\\.)| +$", r"\1", raw_line)
        pattern = line.removeprefix("!")
        if line.startswith("#") or not pattern.strip("/") or not _WELL_FORMED.fullmatch(pattern):
            continue
        pattern = re.sub(r"\*{3,}", "**", pattern)
        # For git, `a/**` does not match `a` itself.
        translated = glob.translate(re.sub(r"(?<=/\*\*)(?=/?$)", "/*", pattern).lstrip("/"), flags=flags)
        alternatives = by_path if "/" in pattern.removesuffix("/") else by_name
        alternatives.append(f"(?P<{'n' if line.startswith('!') else 'i'}{index}>{translated[0][0]})")
    return _PatternFile(*(re.compile("|".join(group) or "(?!)") for group in (by_name, by_path)))
