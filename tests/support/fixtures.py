"""Fixtures for whole runs, on real Redis and real workers."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from crew.errors import CrewError
from crew.programs import require_program
from tests.support.cli_harness import CliHarness, Machine

CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "localcrew-tests"


@pytest.fixture(scope="session")
def programs():
    """Put Redis and bubblewrap on PATH, installed once for all CREW_HOME directories."""
    cache = CACHE_DIRECTORY / "programs"
    with pytest.MonkeyPatch.context() as patch:
        with pytest.MonkeyPatch.context() as home_patch:
            home_patch.setenv("CREW_HOME", str(cache))
            paths = [require_program("redis-server")]
            with suppress(CrewError):
                paths += [require_program("bwrap")] if sys.platform == "linux" else []
        for program in (path for path in paths if path.is_relative_to(cache)):
            patch.setenv("PATH", str(program.parent), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def shared_machine(programs, tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("machine")) as machine:
        yield machine


@pytest.fixture
def cli(shared_machine, tmp_path):
    """A new workspace on shared workers. The test must not stop the workers or the model servers."""
    return CliHarness(shared_machine, tmp_path)


@pytest.fixture
def isolated_cli(programs, tmp_path):
    """A new workspace with its own workers and servers, for a test that kills or stops them."""
    with Machine(tmp_path) as machine:
        yield CliHarness(machine, tmp_path)
