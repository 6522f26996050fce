"""The git repository that encloses a directory. Its files and its config are untrusted input."""

import os
import subprocess
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from crew.workspace.files import get_stamp

_GIT_TIMEOUT_SECONDS = 60
_USER_CONFIG_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
# A repository's config can name programs: a file system monitor, hooks, and a partial clone's transport.
_SAFE_OPTIONS = ("--no-pager", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")
_SAFE_VARIABLES = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"}


@dataclass(frozen=True, slots=True)
class Repository:
    """All paths are real paths."""

    root: Path
    git_directory: Path  # holds HEAD and the index

    @property
    def common_directory(self) -> Path:
        """Holds objects, config and info/exclude. Never read from `commondir`, which could name any path."""
        parent = self.git_directory.parent
        is_linked_worktree = parent.name == "worktrees" and os.path.isfile(parent.parent / "HEAD")
        return parent.parent if is_linked_worktree else self.git_directory


def find_repository(directory: Path) -> Repository | None:
    """Return the innermost repository whose work tree contains `directory`. Starts no process."""
    real = directory.resolve()
    return next(filter(None, map(open_repository, (real, *real.parents))), None)


def open_repository(root: Path) -> Repository | None:
    """Return the repository whose work tree starts at the real path `root`, if there is one."""
    entry = f"{root}/.git"
    if not os.path.lexists(entry):
        return None
    if (pointer := _read_line(Path(entry))).startswith("gitdir: ") and "\0" not in pointer:
        entry = os.path.join(root, pointer.removeprefix("gitdir: "))
    return Repository(root, Path(os.path.realpath(entry))) if os.path.isfile(f"{entry}/HEAD") else None


def owns_git_directory(repository: Repository) -> bool:
    """Whether the git directory is inside `root` or links back to it, as a worktree's or submodule's does."""
    if repository.common_directory.is_relative_to(repository.root):
        return True
    if repository.common_directory != repository.git_directory:
        work_tree = os.path.dirname(_read_line(repository.git_directory / "gitdir"))
    else:
        work_tree = read_config(repository).get("core.worktree", "")
    return bool(work_tree) and (repository.git_directory / work_tree).resolve() == repository.root


def read_head(repository: Repository) -> str:
    """Return the current branch as `refs/heads/NAME`, or the commit hash if HEAD is detached."""
    head = _read_line(repository.git_directory / "HEAD").removeprefix("ref: ")
    if head != "refs/heads/.invalid":
        return head
    return _read_reftable_head(repository, get_stamp(repository.git_directory / "reftable/tables.list"))


def is_tracked(workspace: Path, path: str) -> bool:
    """Whether the index of the innermost repository has `path`, or a file under it."""
    file = workspace.resolve() / path
    repository = find_repository(file.parent)
    if not repository or not file.is_relative_to(repository.root):
        return False
    return file.relative_to(repository.root).as_posix() in list_tracked_paths(repository)


def list_tracked_paths(repository: Repository) -> frozenset[str]:
    """Return the index's files and their directories, relative to `root`. Cached until the index changes."""
    stamp = get_stamp(repository.git_directory / "index")
    return _list_tracked_paths(repository, stamp) if stamp else frozenset()


def read_config(repository: Repository) -> dict[str, str]:
    """Return the effective `core.*` settings, with lower-case keys. Cached until a config file changes."""
    files = (
        repository.common_directory / "config",
        Path(os.environ.get("GIT_CONFIG_GLOBAL") or os.path.expanduser("~/.gitconfig")),
        get_user_config_directory() / "config",
    )
    return _read_config(repository, tuple(map(get_stamp, files)))


def get_user_config_directory() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")


def run_git(repository: Repository, *arguments: str) -> str:
    """Return the output of a read-only git command, or "" if it fails or git is not installed."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name in _USER_CONFIG_VARIABLES
    }
    root = str(repository.root)
    location = ("-C", root, f"--git-dir={repository.git_directory}", f"--work-tree={root}")
    try:
        output = subprocess.check_output(
            ["git", *_SAFE_OPTIONS, *location, *arguments],
            cwd="/",
            env=variables | _SAFE_VARIABLES,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_GIT_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return os.fsdecode(output)


@lru_cache(maxsize=32)
def _list_tracked_paths(repository: Repository, _stamp: object) -> frozenset[str]:
    paths: set[str] = set()
    for path in run_git(repository, "ls-files", "-z").split("\0"):
        while path and path not in paths:
            paths.add(path)
            path = path.rpartition("/")[0]
    return frozenset(paths)


@lru_cache(maxsize=64)
def _read_config(repository: Repository, _stamps: object) -> dict[str, str]:
    entries = run_git(repository, "config", "-z", "--get-regexp", r"^core\.").split("\0")
    return {key: value for key, _, value in (entry.partition("\n") for entry in entries)}


@lru_cache(maxsize=8)
def _read_reftable_head(repository: Repository, _stamp: object) -> str:
    return (run_git(repository, "symbolic-ref", "HEAD") or run_git(repository, "rev-parse", "HEAD")).strip()


def _read_line(file: Path) -> str:
    if not os.path.isfile(file):  # opening a FIFO would block
        return ""
    try:
        with open(file, "rb") as stream:
            return os.fsdecode(stream.readline(4096)).rstrip("\r\n")
    except OSError:
        return ""
