"""Discovery of running model servers, and a proposed model for each role."""

import re
import subprocess
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address

from pydantic import BaseModel, Field, ValidationError

from crew.engines.call import EngineError, ErrorKind
from crew.engines.client import list_models, probe_engine
from crew.errors import CrewError, ExitCode
from crew.settings.schema import Engine
from crew.settings.write import EngineChoice

# Ollama, vLLM, llama.cpp and LM Studio, each at its own default port.
DEFAULT_ROUTES = ("11434/api/chat", *(f"{port}/v1/chat/completions" for port in (8000, 8080, 1234)))

# Embedding, ranking and speech models do not chat; Ollama's `cloud` tags would send files off the machine.
_EXCLUDED_MODELS = re.compile(r"embed|rerank|minilm|whisper|paraphrase-|(^|/)(bge|gte|e5)-|[:-]cloud$", re.I)
_SIZE = re.compile(r"(?<![a-z\d.])(?:(\d+)x|e)?(\d+(?:\.\d+)?)([bm])(?![a-z])", re.IGNORECASE)
DEFAULT_BILLIONS = 7.0  # the most common size of a model whose name states none
INTERN_BILLIONS = 9.0


@dataclass(frozen=True, slots=True)
class DiscoveredServer:
    endpoint: str
    models: tuple[str, ...]
    requires_key: bool = False


def list_default_endpoints(hosts: Iterable[str]) -> list[str]:
    return [f"http://{host}:{route}" for host in hosts for route in DEFAULT_ROUTES]


def discover_servers(endpoints: Sequence[str]) -> list[DiscoveredServer]:
    """Return the servers that respond, in the order of `endpoints`. No API key is sent."""
    with ThreadPoolExecutor(max_workers=64) as pool:
        return [server for server in pool.map(_query_server, endpoints) if server]


def propose_models(servers: Sequence[DiscoveredServer]) -> tuple[EngineChoice, EngineChoice]:
    """Return (intern, manager): the manager is the largest model, the intern the other nearest to 9B."""
    served = [(server.endpoint, model) for server in servers for model in server.models]
    options = [option for option in served if not _EXCLUDED_MODELS.search(option[1])]
    if not options:
        raise _make_no_model_error(servers)
    manager = max(options, key=lambda option: parse_parameter_billions(option[1]))
    others = [option for option in options if option != manager] or [manager]
    intern = min(others, key=lambda option: abs(parse_parameter_billions(option[1]) - INTERN_BILLIONS))
    return _probe_choice(*intern), _probe_choice(*manager)


def parse_parameter_billions(model: str) -> float:
    sizes = [
        int(experts or 1) * float(number) / (1000 if unit in "mM" else 1)
        for experts, number, unit in _SIZE.findall(model)
    ]
    return max(sizes, default=DEFAULT_BILLIONS)


class _Peer(BaseModel):
    addresses: list[IPv4Address | IPv6Address] | None = Field(None, alias="TailscaleIPs")
    online: bool = Field(False, alias="Online")
    user: int | None = Field(None, alias="UserID")


class _Status(BaseModel):
    local: _Peer = Field(alias="Self")
    peers: dict[str, _Peer] | None = Field(None, alias="Peer")


def list_tailscale_peers() -> list[str]:
    """Return the addresses of the user's own online machines. A tailnet also lists other users'."""
    try:
        command = ["tailscale", "status", "--json"]
        process = subprocess.run(command, input=b"", capture_output=True, timeout=10, check=True)
        status = _Status.model_validate_json(process.stdout)
    except (OSError, subprocess.SubprocessError, ValidationError) as error:
        cause = "`tailscale status --json` returned no peer list."
        if isinstance(error, FileNotFoundError):
            cause = "tailscale is not on PATH."
        remediation = "Install Tailscale and run `tailscale up`, or omit --tailscale."
        raise CrewError(cause, remediation, ExitCode.MISCONFIGURED) from None
    peers = [peer for peer in (status.peers or {}).values() if peer.online and peer.user == status.local.user]
    addresses = [peer.addresses[0] for peer in peers if peer.addresses]
    return [f"[{address}]" if address.version == 6 else str(address) for address in addresses]


def _query_server(endpoint: str) -> DiscoveredServer | None:
    try:
        return DiscoveredServer(endpoint, tuple(list_models(endpoint, None)))
    except EngineError as error:
        requires_key = error.kind is ErrorKind.KEY_REFUSED
        return DiscoveredServer(endpoint, (), requires_key) if requires_key else None


def _probe_choice(endpoint: str, model: str) -> EngineChoice:
    health = probe_engine(Engine(endpoint=endpoint, model=model), None)
    return EngineChoice(endpoint, model, health.slots, health.window)


def _make_no_model_error(servers: Sequence[DiscoveredServer]) -> CrewError:
    states = [s.endpoint + (" wants a key" if s.requires_key else " has no chat model") for s in servers]
    return CrewError(
        f"No model was found: {'; '.join(states) or 'no server responds on the default ports'}.",
        "Run `crew up --model` to get one, or give a server's endpoint, model and api_key_env in the config.",
        ExitCode.MISCONFIGURED,
    )
