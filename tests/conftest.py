import signal

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.fixtures", "tests.support.real_model"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolate_crew_home(tmp_path_factory, monkeypatch):
    """Keep every test out of the user's CREW_HOME."""
    monkeypatch.setenv("CREW_HOME", str(tmp_path_factory.mktemp("crew-home")))


def pytest_sessionstart():
    # A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
