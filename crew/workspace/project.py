"""The project is the directory tree that checks see: the enclosing repository, or else the workspace."""

import os
import pwd
from functools import lru_cache
from pathlib import Path

from crew.environment import Environment
from crew.home import get_crew_home
from crew.workspace.repository import find_repository

_SHARED_DIRECTORIES = "/tmp /var /var/tmp /run /dev /dev/shm /proc /home /mnt /media /srv"
_SHARED_IN_HOME = ".local .local/share .config .cache"


def find_project_root(workspace: Path, environment: Environment) -> Path:
    """Return the real repository root, unless that would expose a home directory or CREW_HOME."""
    real = workspace.resolve()
    repository = find_repository(real)
    if not repository or repository.root in list_shared_directories(environment.variables.get("HOME", "")):
        return real
    return real if get_crew_home().resolve() in list_ancestors(real, repository.root) else repository.root


def list_ancestors(workspace: Path, project_root: Path) -> list[Path]:
    """Return `workspace` and its parents up to `project_root`, innermost first."""
    return [workspace, *workspace.parents[: len(workspace.parts) - len(project_root.parts)]]


def build_check_path(workspace: Path, environment: Environment) -> str:
    """Return a check's PATH: the project's environments, innermost first, then the user's PATH."""
    directories = list_ancestors(workspace.resolve(), find_project_root(workspace, environment))
    entries = (f"{path}/{name}" for path in directories for name in (".venv/bin", "node_modules/.bin"))
    return os.pathsep.join((*entries, environment.variables.get("PATH") or os.defpath))


def list_home_directories(home_variable: str) -> list[Path]:
    """Return the real paths of `home_variable` and of the account's home directory, in that order."""
    homes = [Path(home_variable or os.path.expanduser("~")).resolve()]
    try:
        return [*homes, Path(pwd.getpwuid(os.getuid()).pw_dir).resolve()]
    except KeyError:  # a container's user may have no entry
        return homes


@lru_cache(maxsize=8)
def list_shared_directories(home_variable: str) -> frozenset[Path]:
    """Return the directories that hold unrelated data, and so are never exposed whole."""
    directories = set(map(Path, _SHARED_DIRECTORIES.split()))
    for home in list_home_directories(home_variable):
        directories.update((home, *home.parents), (home / name for name in _SHARED_IN_HOME.split()))
    return frozenset(map(Path.resolve, directories))
