"""The private Ollama process, and its state file."""

import os
import socket
from contextlib import AbstractContextManager
from pathlib import Path

import httpx
from pydantic import BaseModel, ValidationError

from crew import processes, programs
from crew.atomic import lock_file, write_atomically
from crew.cluster.embedded import OLLAMA, START_TIMEOUT_SECONDS
from crew.errors import CrewError, ExitCode
from crew.home import ensure_home_directory, get_crew_home
from crew.polling import wait_until
from crew.settings.write import has_endpoint, move_engines
from workers.ollama.sizing import choose_server_slots


class ServerState(BaseModel):
    version: int = 1
    port: int = 0
    slots: int
    default_model: str = ""  # the earlier choice from DEFAULT_MODELS, so that no hub is queried again

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def endpoint(self) -> str:
        return f"{self.url}/api/chat"

    def write(self) -> None:
        ensure_home_directory("ollama")
        write_atomically(_get_state_path(), self.model_dump_json().encode())


def start_if_configured() -> None:
    """Start the server that an earlier set-up created, if the config still uses its endpoint."""
    if (server := _read_state()) and has_endpoint(server.endpoint):
        start_server()


def start_server() -> ServerState:
    """Install and start Ollama as needed, and wait until it responds."""
    with lock_operation("start"):
        server = _read_state() or ServerState(slots=choose_server_slots())
        if not processes.find_process(OLLAMA):
            program = programs.require_program("ollama")
            old_endpoint = server.endpoint
            server.port = _find_free_port(server.port)
            server.write()
            if server.endpoint != old_endpoint:
                move_engines(old_endpoint, server.endpoint)
            processes.start_process(OLLAMA, [program, "serve"], env=_build_environment(server))
    wait_until(
        lambda: not processes.find_process(OLLAMA) or _is_responding(server), START_TIMEOUT_SECONDS, 0.05
    )
    if not (processes.find_process(OLLAMA) and _is_responding(server)):
        remediation = f"See the end of {processes.get_log_path(OLLAMA)}."
        raise CrewError(f"Ollama did not start at {server.url}.", remediation, ExitCode.MISCONFIGURED)
    return server


def lock_operation(name: str) -> AbstractContextManager[None]:
    return lock_file(ensure_home_directory("ollama") / f"{name}.lock")


def _get_state_path() -> Path:
    return get_crew_home() / "ollama" / "server.json"


def _read_state() -> ServerState | None:
    try:
        return ServerState.model_validate_json(_get_state_path().read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def _find_free_port(preferred: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _build_environment(server: ServerState) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name != "OLLAMA_ORIGINS"}
    return {
        "OLLAMA_KEEP_ALIVE": "30m",
        **inherited,
        "HOME": str(ensure_home_directory("ollama")),  # it writes a key pair there
        "OLLAMA_HOST": f"127.0.0.1:{server.port}",
        "OLLAMA_MODELS": str(ensure_home_directory("ollama", "models")),
        "OLLAMA_NUM_PARALLEL": str(server.slots),
        "OLLAMA_MAX_LOADED_MODELS": "1",
        "OLLAMA_NO_CLOUD": "1",
    }


def _is_responding(server: ServerState) -> bool:
    try:
        return httpx.get(f"{server.url}/api/version", trust_env=False, timeout=5).is_success
    except httpx.HTTPError:
        return False
