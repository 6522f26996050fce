"""The smallest real model, set up by the product's own code and cached between test runs."""

import fcntl
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.fixtures import CACHE_DIRECTORY

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class RealModel:
    url: str
    name: str
    window: int  # send it as num_ctx: another value reloads the model
    home: Path  # its CREW_HOME


@pytest.fixture(scope="module")
def real_model():
    from crew import processes
    from workers.ollama.setup import set_up_model

    home = CACHE_DIRECTORY / "model"
    home.mkdir(parents=True, exist_ok=True)

    def call_in_home(function, *arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CREW_HOME", str(home))
            return function(*arguments)

    # Test processes share the cache, so the lock gives one process at a time the server.
    with (home / "tests.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            choice = call_in_home(set_up_model, REPOSITORY)
            yield RealModel(choice.endpoint.removesuffix("/api/chat"), choice.model, choice.window, home)
        finally:
            call_in_home(processes.stop_processes, "ollama")
