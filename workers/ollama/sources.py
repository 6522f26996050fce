"""Resolves a model name to its sources, and lists the default models."""

import hashlib
import os
import re
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from crew.errors import CrewError, ExitCode
from workers.ollama.hubs import select_model_files
from workers.ollama.sizing import GB, Hardware


class Hub(Enum):
    OLLAMA = auto()
    HUGGING_FACE = auto()


@dataclass(frozen=True, slots=True)
class RemoteSource:
    hub: Hub
    name: str

    @property
    def model(self) -> str:
        """The model's name in the private Ollama."""
        if self.hub is Hub.OLLAMA:
            return self.name
        repository, _, tag = self.name.partition(":")
        path = "/".join(map(_sanitize_name, repository.split("/")))
        return f"{path}:{_sanitize_name(tag)}" if tag else path


@dataclass(frozen=True, slots=True)
class LocalSource:
    name: str
    files: tuple[Path, ...]

    @property
    def model(self) -> str:
        """The model's name. Its tag changes with the files, so that changed weights are imported again."""
        stats = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in self.files]
        return f"{_sanitize_name(self.name)}:{hashlib.sha256(repr(stats).encode()).hexdigest()[:8]}"


@dataclass(frozen=True, slots=True)
class Candidate:
    source: RemoteSource
    min_memory_bytes: int
    min_cores: int  # for a usable speed with no GPU

    def get_unmet_requirement(self, hardware: Hardware) -> str | None:
        if hardware.memory_bytes < self.min_memory_bytes:
            return f"it needs {self.min_memory_bytes // GB} GB of memory"
        if not hardware.has_gpu and hardware.cores < self.min_cores:
            return f"it needs a GPU or {self.min_cores} cores"
        return None


# Best first.
DEFAULT_MODELS = (
    Candidate(RemoteSource(Hub.OLLAMA, "qwen3.5:9b"), 16 * GB, 16),
    Candidate(RemoteSource(Hub.OLLAMA, "qwen3.5:4b"), 8 * GB, 4),
    Candidate(RemoteSource(Hub.HUGGING_FACE, "Qwen/Qwen2.5-Coder-1.5B-Instruct-GGUF:q8_0"), 4 * GB, 1),
    Candidate(RemoteSource(Hub.HUGGING_FACE, "HuggingFaceTB/SmolLM2-1.7B-Instruct"), 4 * GB, 1),
)


def resolve_sources(name: str) -> list[LocalSource | RemoteSource]:
    """Return the sources that `name` may refer to, most likely first."""
    path = Path(os.path.expanduser(name))
    if path.exists() or name.startswith(("/", ".", "~")) or name.endswith(".gguf"):
        return [_resolve_local_source(path.absolute())]
    repository = re.sub(r"^(https://)?(huggingface|hf)\.co/", "", name)
    if repository != name:
        return [RemoteSource(Hub.HUGGING_FACE, repository)]
    if name.count("/") == 1:
        return [RemoteSource(Hub.HUGGING_FACE, name), RemoteSource(Hub.OLLAMA, name)]
    return [RemoteSource(Hub.OLLAMA, name)]


def _resolve_local_source(path: Path) -> LocalSource:
    if path.is_file() and path.suffix == ".gguf":
        return LocalSource(path.stem, (path,))
    sizes = {file.name: file.stat().st_size for file in path.glob("*") if file.is_file()}
    if files := select_model_files(sizes):
        return LocalSource(path.resolve().name, tuple(path / file for file in files))
    cause = f"{path} {'contains no model' if path.exists() else 'does not exist'}."
    remediation = "Specify a GGUF file, or a directory with one or with config.json and model*.safetensors."
    raise CrewError(cause, remediation, ExitCode.MISCONFIGURED)


def _sanitize_name(name: str) -> str:
    return re.sub(r"[^a-z0-9_.-]+", "-", name.lower()).strip("-.")[:80] or "model"
