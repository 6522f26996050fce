"""The environment variables that a run takes from its submitter. They never enter Redis or a log."""

import fcntl
import json
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from crew.atomic import lock_directory, write_atomically
from crew.home import ensure_home_directory, get_crew_home
from crew.settings.schema import Checks, Engine, Settings
from crew.settings.values import URL_VARIABLE

FORMAT = 1

# Variables that name the directories of a toolchain, which a check must be able to read.
TOOLCHAIN_VARIABLES = (
    "VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT PYTHONPATH NODE_PATH NVM_DIR VOLTA_HOME ASDF_DIR ASDF_DATA_DIR "
    "JAVA_HOME GOROOT GOPATH GOMODCACHE RUSTUP_HOME MAVEN_HOME RBENV_ROOT GEM_HOME GEM_PATH DOTNET_ROOT "
    "LD_LIBRARY_PATH LIBRARY_PATH CPATH PKG_CONFIG_PATH SSL_CERT_FILE SSL_CERT_DIR"
)
# Variables that move a directory out of its default path in HOME. A check has it at the default path.
RELOCATION_VARIABLES = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "CARGO_HOME": ".cargo",
    "COREPACK_HOME": ".cache/node/corepack",
    "GOCACHE": ".cache/go-build",
    "PNPM_HOME": ".local/share/pnpm",
    "POETRY_CACHE_DIR": ".cache/pypoetry",
    "POETRY_CONFIG_DIR": ".config/pypoetry",
    "POETRY_VIRTUALENVS_PATH": ".cache/pypoetry/virtualenvs",
    "UV_CACHE_DIR": ".cache/uv",
    "UV_PYTHON_INSTALL_DIR": ".local/share/uv/python",
    "YARN_GLOBAL_FOLDER": ".yarn/berry",
}
_GENERAL_VARIABLES = (
    "PATH HOME USER LOGNAME LANG LANGUAGE TZ CC CXX PYENV_VERSION RUSTUP_TOOLCHAIN SDKROOT RUSTFLAGS GOFLAGS "
    "GOTOOLCHAIN CGO_ENABLED UV_PYTHON POETRY_VIRTUALENVS_CREATE POETRY_VIRTUALENVS_IN_PROJECT"
)
_ALLOWLIST = frozenset([*f"{_GENERAL_VARIABLES} {TOOLCHAIN_VARIABLES}".split(), *RELOCATION_VARIABLES])


@dataclass(frozen=True, slots=True)
class Environment:
    variables: dict[str, str] = field(repr=False)
    key_names: tuple[str, ...] = ()  # the variables that hold engines' keys
    omitted_names: tuple[str, ...] = field(default=(), repr=False)  # set for the submitter, but not captured

    def get_api_key(self, engine: Engine) -> str | None:
        return self.variables.get(engine.api_key_env) or None

    def get_check_variables(self, checks: Checks) -> dict[str, str]:
        """Return the allowlisted variables and those in `checks.env`, but never an engine's key."""
        return {
            name: value
            for name, value in self.variables.items()
            if (_is_allowlisted(name) or name in checks.env) and name not in self.key_names
        }


def capture_environment(settings: Settings, path_prepend: str | None = None) -> Environment:
    key_names = tuple(sorted({engine.api_key_env for engine in settings.fleet.values()} - {""}))
    mcp_names = (name for server in settings.agent.mcp.values() for name in server.env)
    values = {*settings.checks.env, *key_names, *mcp_names}
    variables = {name: value for name, value in os.environ.items() if _is_allowlisted(name) or name in values}
    directories = [os.path.expanduser(path_prepend)] if path_prepend else []
    directories += os.get_exec_path()
    # The workers have another working directory, so relative entries are resolved here.
    variables["PATH"] = os.pathsep.join(os.path.abspath(entry) for entry in directories if entry)
    return Environment(variables, key_names, tuple(sorted(os.environ.keys() - variables.keys())))


@contextmanager
def share_environment(run_id: str, environment: Environment, node: str = "") -> Iterator[None]:
    """Save `environment` for the workers. After the block, it is stale unless `run_id` is live on `node`."""
    stored = {"format": FORMAT, **asdict(environment), "node": node}
    with lock_directory(ensure_home_directory("shells")):
        write_atomically(_get_path(run_id), json.dumps(stored).encode(), mode=0o600)
        stream = _get_path(run_id).open("rb")
        fcntl.flock(stream, fcntl.LOCK_EX)
    with stream:
        yield


def remove_stale_environments(node: str, get_live_run_ids: Callable[[], Collection[str]] = tuple) -> None:
    """Delete the keys that a killed command, or a run of `node` that is no longer live, left on disk."""
    directory = get_crew_home() / "shells"
    with suppress(FileNotFoundError), lock_directory(directory):
        for file in directory.iterdir():
            with suppress(FileNotFoundError, BlockingIOError), file.open("rb") as stream:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)  # held inside `share_environment`
                if _parse_node(stream.read()) in ("", node) and unquote(file.stem) not in get_live_run_ids():
                    file.unlink()


def _parse_node(stored: bytes) -> str:
    try:
        return str(json.loads(stored).get("node", ""))
    except ValueError:  # a write that was killed
        return ""


def load_environment(run_id: str, settings: Settings) -> Environment:
    """Return the submitter's environment, or this process's if the run came from another machine."""
    return _read_saved(run_id) or capture_environment(settings)


def load_api_key(run_id: str, engine: Engine) -> str | None:
    """Return the API key. Only `crew worker` falls back on its own: an embedded worker's may be stale."""
    if not engine.api_key_env:
        return None
    saved, own_key = _read_saved(run_id), Environment(dict(os.environ)).get_api_key(engine)
    if not saved:
        return own_key
    return saved.get_api_key(engine) or (own_key if os.environ.get(URL_VARIABLE) else None)


def _read_saved(run_id: str) -> Environment | None:
    try:
        stored = json.loads(_get_path(run_id).read_bytes())
    except FileNotFoundError:
        return None
    key_names, omitted_names = tuple(stored["key_names"]), tuple(stored.get("omitted_names", ()))
    return Environment(stored["variables"], key_names, omitted_names)


def delete_environment(run_id: str) -> None:
    _get_path(run_id).unlink(missing_ok=True)


def _is_allowlisted(name: str) -> bool:
    return name in _ALLOWLIST or name.startswith("LC_")


def _get_path(run_id: str) -> Path:
    return get_crew_home() / "shells" / f"{quote(run_id, safe='')}.json"
