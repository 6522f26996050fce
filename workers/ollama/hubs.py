"""Downloads models from Ollama's library and Hugging Face."""

import io
import re
import shutil
from collections.abc import Callable, Mapping
from fnmatch import fnmatch
from itertools import groupby
from pathlib import Path
from typing import Any

import httpx
from rich.filesize import decimal

from crew.errors import CrewError, ExitCode
from workers.ollama.api import API_ERRORS, Ollama
from workers.ollama.progress import track_download

LIBRARY_URL = "https://registry.ollama.ai/v2/"
HUB_TIMEOUT_SECONDS = 5
QUANTIZATIONS = ("q4_k_m", "q8_0", "q5_k_m", "q4_0", "")  # in order of preference
METADATA_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)


class ModelUnavailableError(CrewError):
    def __init__(self, reason: str) -> None:
        remediation = "Check the name, the network and HF_TOKEN (if it is gated), or give a local model."
        super().__init__(f"{reason}.", remediation, ExitCode.MISCONFIGURED)
        self.reason = reason


class HubUnreachableError(ModelUnavailableError):
    """A request for any other model of this hub would fail too."""


def pull_from_library(ollama: Ollama, name: str) -> None:
    # Ollama's timeout for an unresponsive registry is too long. `name` may start with another registry.
    if not re.match(r"[^/]*[.:][^/]*/", name):
        try:
            httpx.head(LIBRARY_URL, timeout=HUB_TIMEOUT_SECONDS)
        except httpx.HTTPError:
            raise HubUnreachableError("Ollama's library cannot be reached") from None
    try:
        layers = (event for event in ollama.pull(name, stream=True) if event.total)
        for _, events in groupby(layers, lambda event: event.digest):
            size = next(events).total or 0
            if size > 1_000_000:
                with track_download(name, size) as report_progress:
                    for event in events:
                        report_progress(event.completed or 0)
    except API_ERRORS as error:
        raise ModelUnavailableError(f"Ollama's library did not serve {name} ({error})") from None


def select_model_files(sizes: Mapping[str, int], quantization: str = "") -> list[str]:
    """Select from the file names in `sizes` one GGUF file, or else the safetensors and their metadata."""
    ggufs = [
        name
        for name in sorted(sizes, key=sizes.__getitem__)
        if name.endswith(".gguf") and not re.search(r"mmproj|imatrix|-of-\d+\.gguf", name)
    ]
    for candidate in [quantization.lower()] if quantization else QUANTIZATIONS:
        if matches := [name for name in ggufs if candidate in name.lower()]:
            return matches[:1]
    weights = [name for name in sizes if fnmatch(name, "model*.safetensors") and "/" not in name]
    if quantization or not weights or "config.json" not in sizes:
        return []
    return [name for name in METADATA_FILES if name in sizes] + sorted(weights)


def download_repository(name: str, directory: Path) -> list[Path]:
    """Fetch `owner/repository`, or `owner/repository:QUANTIZATION`, from Hugging Face."""
    from huggingface_hub import HfApi, RepoFile, errors, logging

    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    repository, _, quantization = name.partition(":")
    hub = HfApi()
    try:
        hub.model_info(repository, timeout=HUB_TIMEOUT_SECONDS)
        entries = hub.list_repo_tree(repository)
        sizes = {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}
        files = select_model_files(sizes, quantization)
        if not files:
            kind = f"{quantization} GGUF file" if quantization else "safetensors or unsplit GGUF file"
            raise ModelUnavailableError(f"{repository} has no {kind}")
        total = sum(sizes[file] for file in files)
        _require_free_space(directory, total if len(files) == 1 else total * 3)
        paths: list[Path] = []
        with track_download(f"{repository} from Hugging Face", total) as report_progress:
            for file in files:
                bar = _create_tqdm_class(report_progress, sum(path.stat().st_size for path in paths))
                paths.append(Path(hub.hf_hub_download(repository, file, local_dir=directory, tqdm_class=bar)))
        return paths
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        raise ModelUnavailableError(f"Hugging Face answered {status} for {repository}") from None
    except errors.HFValidationError:
        raise ModelUnavailableError(f"{repository} is not the name of a Hugging Face repository") from None
    except CrewError:
        raise
    except Exception as error:  # its HTTP and Xet clients share no error type
        raise HubUnreachableError(f"The download from Hugging Face failed ({error})") from None


def _require_free_space(directory: Path, size: int) -> None:
    free = shutil.disk_usage(directory).free
    if free < size:
        cause = f"The model needs {decimal(size)} of disk during set-up, and {directory} has {decimal(free)}."
        remediation = "Free some space, or set CREW_HOME to a directory on a larger disk."
        raise CrewError(cause, remediation, ExitCode.MISCONFIGURED)


def _create_tqdm_class(report_progress: Callable[[int], None], earlier_bytes: int) -> Any:
    """huggingface_hub reports progress only to a tqdm class, and to two bars of it at once under Xet."""
    from tqdm import tqdm

    max_received = 0

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            super().__init__(**{**options, "file": io.StringIO(), "disable": False})

        def display(self, *_: object, **__: object) -> None:
            nonlocal max_received
            max_received = max(max_received, int(self.n))
            report_progress(earlier_bytes + max_received)

    return Bar
