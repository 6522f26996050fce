"""The files, access policy and environment of a sandbox, independent of its backend."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from crew.environment import RELOCATION_VARIABLES, Environment
from crew.errors import CrewError, ExitCode
from crew.protected import find_protected_directory
from crew.sandbox.read_policy import ReadPolicy, get_read_policy, is_inside
from crew.sandbox.staged_files import StagedFile, list_staged_files
from crew.settings.schema import Checks
from crew.workspace.listing import is_ignored
from crew.workspace.models import Change
from crew.workspace.project import build_check_path, find_project_root

# Without these, the tools contact their registries although all that they need is in their caches.
_OFFLINE_VARIABLES = {"UV_OFFLINE": "1", "CARGO_NET_OFFLINE": "true"}


@dataclass(frozen=True, slots=True)
class Layout:
    workspace: Path  # its real path
    staged_files: list[StagedFile]  # relative to the project root
    persistent: list[Path]  # real directories whose writes persist
    policy: ReadPolicy
    variables: dict[str, str]
    omitted_variables: tuple[str, ...]  # the names of the user's other environment variables
    checks: Checks

    @property
    def hidden_in_workspace(self) -> list[Path]:
        return [path for path in self.policy.hidden if self.workspace in path.parents]

    @property
    def hidden_in_project(self) -> list[Path]:
        return [path for path in self.policy.hidden if self.policy.project_root in path.parents]

    def create_environment(self, private: Path, mount: Path, excluded: Sequence[Path]) -> dict[str, str]:
        """Create HOME and TMPDIR in `private`, without symlinks to `excluded`. Return the variables."""
        (private / "tmp").mkdir(parents=True)
        (home := private / "home").mkdir()
        for name, text in self.policy.home_files:
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text, "utf-8")
        for name, target in self.policy.in_home:
            if not excluded or target.resolve() not in excluded:
                (home / name).parent.mkdir(parents=True, exist_ok=True)
                (home / name).symlink_to(target)
        variables = {key: value for key, value in self.variables.items() if key not in RELOCATION_VARIABLES}
        # Java reads neither HOME nor TMPDIR.
        java_options = f'-Duser.home="{mount}/home" -Djava.io.tmpdir="{mount}/tmp"'
        variables["JAVA_TOOL_OPTIONS"] = f"{java_options} {variables.get('JAVA_TOOL_OPTIONS', '')}".strip()
        if self.checks.sandbox and not self.checks.network:
            variables = _OFFLINE_VARIABLES | variables
        return variables | {"HOME": str(mount / "home"), "TMPDIR": str(mount / "tmp")}


def build_layout(workspace: Path, changes: Sequence[Change], checks: Checks, user_env: Environment) -> Layout:
    root = workspace.resolve()
    variables = user_env.get_check_variables(checks) | {"PATH": build_check_path(root, user_env)}
    project_root = find_project_root(root, user_env)
    policy = get_read_policy(workspace.absolute(), project_root, variables, checks.readable)
    staged_files = list_staged_files(changes, root, project_root)
    hidden = [path for path in policy.hidden if root in path.parents]
    # A directory that the attempt changes, or that overlaps a hidden path, must not persist writes.
    persistent = [
        directory
        for directory in resolve_writable_paths(root, checks)
        if not any(is_inside(project_root / file.path, [directory]) for file in staged_files)
        and not any(is_inside(directory, [path]) or is_inside(path, [directory]) for path in hidden)
    ]
    for directory in persistent:
        directory.mkdir(parents=True, exist_ok=True)
    return Layout(root, staged_files, persistent, policy, variables, user_env.omitted_names, checks)


def resolve_writable_paths(workspace: Path, checks: Checks) -> list[Path]:
    root = workspace.resolve()
    directories = []
    for name in checks.writable:
        directory = Path(os.path.normpath(root / name))
        if reason := _get_rejection_reason(root, directory):
            cause = f"checks.writable lists {name!r}, which {reason}."
            remediation = "List only git-ignored directories inside the workspace, such as a build cache."
            raise CrewError(cause, remediation, ExitCode.MISCONFIGURED)
        directories.append(directory)
    return sorted(directories)


def _get_rejection_reason(root: Path, directory: Path) -> str:
    if root not in directory.parents:
        return "is not inside the workspace"
    if os.path.realpath(directory) != str(directory):  # the repository would choose where writes persist
        return "traverses a symlink"
    if find_protected_directory(directory.relative_to(root).as_posix()):
        return "is protected"
    if directory.exists() and not directory.is_dir():
        return "is not a directory"
    return "" if is_ignored(root, f"{directory.relative_to(root)}/") else "git does not ignore"
