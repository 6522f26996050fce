"""Determines which paths outside the project a check may read. Every backend enforces this policy."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from crew.environment import RELOCATION_VARIABLES, TOOLCHAIN_VARIABLES
from crew.home import get_crew_home
from crew.sandbox import toolchains
from crew.sandbox.tool_config import CONFIG_FILTERS, read_public_config, redact_config
from crew.sandbox.tool_directories import POETRY_ENVIRONMENTS, READ_ONLY, WRITTEN_CACHES, ToolDirectories
from crew.workspace.files import get_stamp
from crew.workspace.project import list_ancestors, list_home_directories, list_shared_directories
from crew.workspace.repository import open_repository, owns_git_directory
from crew.workspace.secrets.discovery import list_state_directories

_SYSTEM_PATHS = (
    "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /etc/resolv.conf /opt /sys /snap /nix/store /gnu/store "
    "/System/Library /System/Volumes/Preboot /Library/Developer /Library/Frameworks /Library/Java "
    "/Library/Apple /Applications/Xcode.app /private/var/db/timezone /private/var/select"
)
_SYSTEM_SECRETS = "/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh /etc/ssl/private"
_CREDENTIALS = (
    ".ssh .gnupg .aws .azure .kube .docker .netrc .git-credentials .npmrc .pypirc .password-store .claude "
    ".claude.json .localcrew .config/gh .config/gcloud .cargo/credentials .cargo/credentials.toml "
    ".gem/credentials .cache/huggingface/token .local/share/keyrings Library/Keychains "
    ".m2/settings-security.xml .yarnrc .config/pnpm/rc .config/pypoetry/auth.toml .local/share/uv/credentials"
)
# Relative to a readable prefix.
_PREFIX_CONFIGS = "etc/npmrc etc/pip.conf pip.conf etc/uv/uv.toml etc/maven/settings.xml conf/settings.xml"
_REFRESH_SECONDS = 10


@dataclass(frozen=True, slots=True)
class ReadPolicy:
    """All paths are real paths."""

    project_root: Path  # the sandbox shows this tree with the attempt applied
    readable: tuple[Path, ...]
    hidden: tuple[Path, ...]  # overrides `readable` and the project
    links: tuple[tuple[Path, str], ...]  # symlinks that lead to readable paths and lie outside them
    written_caches: tuple[Path, ...]  # readable paths that their tools need to write
    in_home: tuple[tuple[Path, Path], ...]  # readable paths by their path relative to the check's HOME
    home_files: tuple[tuple[Path, str], ...]  # config file contents, by path relative to the check's HOME
    redacted: tuple[tuple[Path, str], ...]  # config files with credentials, and the text to show instead


def get_read_policy(
    workspace: Path, project_root: Path, variables: Mapping[str, str], extra_paths: Sequence[str]
) -> ReadPolicy:
    """`workspace` must be unresolved, since the user's tools may have recorded that form of the path."""
    names = ("PATH", "HOME", *TOOLCHAIN_VARIABLES.split(), *RELOCATION_VARIABLES)
    env_items = tuple((name, variables[name]) for name in names if name in variables)
    # A change in a PATH directory invalidates the cache at once, and any other within _REFRESH_SECONDS.
    cache_key = (time.monotonic() // _REFRESH_SECONDS, *map(get_stamp, variables["PATH"].split(os.pathsep)))
    private_paths = (get_crew_home(), *list_state_directories(workspace.resolve()))
    return _build_policy(workspace, project_root, env_items, tuple(extra_paths), private_paths, cache_key)


def is_inside(path: Path, directories: Iterable[Path]) -> bool:
    return any(path.parts[: len(directory.parts)] == directory.parts for directory in directories)


@lru_cache(maxsize=16)
def _build_policy(
    workspace: Path,
    root: Path,
    variable_items: tuple[tuple[str, str], ...],
    extra_paths: tuple[str, ...],
    private_paths: tuple[Path, ...],
    _cache_key: object,
) -> ReadPolicy:
    variables = dict(variable_items)
    homes = list_home_directories(variables.get("HOME", ""))
    shared_dirs = list_shared_directories(variables.get("HOME", ""))
    tools = ToolDirectories(homes, variables)

    def is_trusted(path: Path) -> bool:
        """The project is untrusted, so no file in it decides what is readable outside it."""
        return os.path.exists(path) and not any(
            is_inside(component, [root]) for component in (path.resolve(), *_trace_symlinks(path))
        )

    search_path = _split_path_lists([variables["PATH"]])
    variable_paths = _split_path_lists(variables.get(name, "") for name in TOOLCHAIN_VARIABLES.split())
    tool_paths = {Path(name): tools.locate_path(name) for name in (*READ_ONLY, *WRITTEN_CACHES)}
    environments = [entry.parent for entry in search_path if not is_trusted(entry)]
    environments += tools.locate_path(POETRY_ENVIRONMENTS).glob("*")
    candidates = {
        *map(Path, _SYSTEM_PATHS.split()),
        *variable_paths,
        *tool_paths.values(),
        *_find_git_directory(root),
    }
    candidates |= toolchains.find_required_paths(search_path, shared_dirs, is_trusted)
    candidates.update(*map(toolchains.find_environment_paths, environments))
    grants = {path for path in candidates if is_trusted(path) and path.resolve() not in shared_dirs}
    for text in extra_paths:
        path = homes[0] / text[2:] if text.startswith("~/") else workspace.resolve() / text
        grants.update(filter(is_trusted, [Path(os.path.normpath(path))]))

    hidden = _list_hidden_paths(workspace.resolve(), root, _list_secrets(private_paths, homes, tools))
    readable = _select_outermost(real for real in map(Path.resolve, grants) if not is_inside(real, hidden))
    interpreters = filter(os.path.exists, (environment / "bin/python" for environment in environments))
    links = {link for path in (*grants, workspace, *interpreters) for link in _trace_symlinks(path)}
    outer_links = sorted(link for link in links if not is_inside(link, [root, *readable]))

    visible = (*readable, *outer_links)
    in_home = {path.relative_to(homes[0]): path for path in visible if homes[0] in path.parents}
    in_home |= {name: path for name, path in tool_paths.items() if path in grants}
    configs = ((Path(name), read_public_config(name, tools.locate_path(name))) for name in CONFIG_FILTERS)
    caches = (tool_paths[Path(name)] for name in WRITTEN_CACHES)
    redacted = _redact_configs(root, grants, readable)
    return ReadPolicy(
        project_root=root,
        readable=readable,
        hidden=hidden,
        links=tuple((link, os.readlink(link)) for link in outer_links),
        written_caches=tuple(cache.resolve() for cache in caches if cache in grants),
        in_home=tuple((name, in_home[name]) for name in _select_outermost(in_home)),
        home_files=tuple((name, text) for name, text in configs if text and not is_inside(name, in_home)),
        redacted=tuple((file, text) for file, text in redacted if not is_inside(file, hidden)),
    )


def _find_git_directory(root: Path) -> list[Path]:
    repository = open_repository(root)
    return [repository.common_directory] if repository and owns_git_directory(repository) else []


def _redact_configs(root: Path, grants: set[Path], readable: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    prefixes = (*grants, Path("/"), Path("/usr/local"))
    paths = [f"{prefix}/{name}" for prefix in prefixes for name in _PREFIX_CONFIGS.split()]
    for directory in _find_git_directory(root):
        paths += map(str, (directory / "config", *directory.glob("modules/*/config")))
    # The text is shown to the check, so a symlink must not lead to a file that it may not read.
    files = {Path(path).resolve() for path in filter(os.path.isfile, paths)}
    texts = ((file, redact_config(file)) for file in sorted(files) if is_inside(file, [root, *readable]))
    return ((file, text) for file, text in texts if text is not None)


def _list_secrets(private_paths: Iterable[Path], homes: list[Path], tools: ToolDirectories) -> set[Path]:
    names = (*_CREDENTIALS.split(), *CONFIG_FILTERS)
    secrets = [*private_paths, *map(Path, _SYSTEM_SECRETS.split()), *map(tools.locate_path, names)]
    secrets += [home / name for home in homes for name in names]
    return {secret.resolve() for secret in secrets if os.access(secret, os.R_OK)}


def _list_hidden_paths(workspace: Path, root: Path, secrets: set[Path]) -> tuple[Path, ...]:
    # A project inside a hidden directory (the demo's, in CREW_HOME) is still readable to its own checks.
    nested_secrets = {
        secret for secret in secrets if root in secret.parents and not is_inside(workspace, [secret])
    }
    nested_secrets |= {directory / ".crew" for directory in list_ancestors(workspace, root)}
    outside = _select_outermost(secret for secret in secrets if not is_inside(secret, [root]))
    return tuple(sorted({*outside, *nested_secrets}))


def _split_path_lists(path_lists: Iterable[str]) -> list[Path]:
    return [Path(entry) for paths in path_lists for entry in paths.split(os.pathsep) if os.path.isabs(entry)]


def _select_outermost(paths: Iterable[Path]) -> tuple[Path, ...]:
    outermost_paths: list[Path] = []
    for path in sorted(paths):
        if not is_inside(path, outermost_paths[-1:]):
            outermost_paths.append(path)
    return tuple(outermost_paths)


def _trace_symlinks(path: Path) -> Iterator[Path]:
    """Yield every symlink that resolving the existing `path` follows."""
    for component in (path, *path.parents):
        if component.is_symlink():
            directory = component.parent.resolve()
            yield directory / component.name
            yield from _trace_symlinks(directory / os.readlink(component))
