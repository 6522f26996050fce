"""Starts the private Ollama, fetches and loads a model, and configures it as intern and manager."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from crew.cluster.embedded import OLLAMA
from crew.errors import CrewError, ExitCode
from crew.home import ensure_home_directory, get_user_config
from crew.processes import get_log_path
from crew.settings.write import EngineChoice, read_config, write_engines
from workers.ollama import hubs, server
from workers.ollama.api import API_ERRORS, Ollama
from workers.ollama.importing import import_files
from workers.ollama.progress import print_status
from workers.ollama.sizing import GB, Hardware, choose_slots_and_window, detect_hardware
from workers.ollama.sources import DEFAULT_MODELS, Hub, LocalSource, RemoteSource, resolve_sources


def set_up_model(name: str = "") -> EngineChoice:
    """Set up the model `name`, or if that is empty the first usable one of `DEFAULT_MODELS`."""
    read_config()  # reject an invalid config before the download
    sources = resolve_sources(name) if name else []
    with _open_store() as (state, store):
        if sources:
            model = store.fetch_first(sources)
        elif not store.ollama.has_model(model := state.default_model):
            model = state.default_model = store.fetch_default()
            state.write()
        capabilities = store.ollama.show(model).capabilities
        if capabilities and "completion" not in capabilities:
            raise CrewError(f"{model} does not generate text.", "Name a chat model.", ExitCode.MISCONFIGURED)
        slots, window_tokens = store.choose_limits(model)
        store.ollama.generate(
            model, options={"num_ctx": window_tokens}
        )  # with no prompt, this loads the model
        choice = EngineChoice(state.endpoint, model, slots, window_tokens)
        backup = write_engines(choice, choice)
    print_status(f"{model} is intern and manager, at {state.url} (slots: {slots}, window: {window_tokens}).")
    print_status(f"This is set in {get_user_config()}." + (f" Its backup is {backup}." if backup else ""))
    return choice


def download_model(name: str) -> None:
    """Fetch the model `name` without loading it or changing the config."""
    sources = resolve_sources(name)
    with _open_store() as (_, store):
        print_status(f"{store.fetch_first(sources)} is downloaded.")


@contextmanager
def _open_store() -> Iterator[tuple[server.ServerState, "ModelStore"]]:
    with server.lock_operation("setup"):
        state = server.start_server()
        try:
            yield state, ModelStore(Ollama(state.url), detect_hardware(), state.slots)
        except API_ERRORS as error:
            remediation = f"Try another model. Ollama's log is {get_log_path(OLLAMA)}."
            raise CrewError(f"Ollama failed: {error}", remediation, ExitCode.MISCONFIGURED) from None


@dataclass(frozen=True)
class ModelStore:
    """Adds models to the private Ollama. Each fetch method returns the model's name there."""

    ollama: Ollama
    hardware: Hardware
    slots: int

    def choose_limits(self, model: str) -> tuple[int, int]:
        model_info = self.ollama.show(model).modelinfo or {}
        return choose_slots_and_window(model_info, self.slots, self.hardware.memory_bytes)

    def fetch_first(self, sources: Sequence[LocalSource | RemoteSource]) -> str:
        reasons = []
        for source in sorted(sources, key=lambda source: not self.ollama.has_model(source.model)):
            try:
                return self._fetch_model(source)
            except hubs.ModelUnavailableError as error:
                reasons.append(error.reason)
        raise hubs.ModelUnavailableError(". ".join(reasons))

    def fetch_default(self) -> str:
        gigabytes, gpu = self.hardware.memory_bytes // GB, "a GPU" if self.hardware.has_gpu else "no GPU"
        print_status(f"Choosing a model for {gigabytes} GB, {self.hardware.cores} cores and {gpu}")
        hub_errors: dict[Hub, str] = {}
        for candidate in DEFAULT_MODELS:
            source = candidate.source
            if not (reason := candidate.get_unmet_requirement(self.hardware) or hub_errors.get(source.hub)):
                try:
                    model = self._fetch_model(source)
                    print_status(f"Chose {source.name}: the best default model that fits and is available.")
                    return model
                except hubs.HubUnreachableError as error:
                    reason = hub_errors[source.hub] = error.reason
                except hubs.ModelUnavailableError as error:
                    reason = error.reason
            print_status(f"  not {source.name}: {reason}")
        cause = "No default model both fits this machine and can be downloaded."
        remediation = "Check the network, or name a model or a local GGUF file: crew up --model NAME"
        raise CrewError(cause, remediation, ExitCode.MISCONFIGURED)

    def _fetch_model(self, source: LocalSource | RemoteSource) -> str:
        model = source.model
        if self.ollama.has_model(model):
            return model
        if isinstance(source, LocalSource):
            print_status(f"Importing {source.name}")
            import_files(self.ollama, model, source.files, self.choose_limits)
        elif source.hub is Hub.OLLAMA:
            hubs.pull_from_library(self.ollama, model)
        else:
            # The directory is kept after a failure, so that a retry does not repeat the download.
            directory = ensure_home_directory("ollama", "downloads", model.replace("/", "--"))
            files = hubs.download_repository(source.name, directory)
            import_files(self.ollama, model, files, self.choose_limits)
            shutil.rmtree(directory)
        return model
