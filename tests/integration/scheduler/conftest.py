import pytest

from crew import processes
from crew.polling import wait_until
from crew.settings.schema import Settings
from crew.state.address import get_embedded_url
from crew.state.connection import Connection
from crew.state.run_store import RunStore, StoredPlan
from crew.workflow.events import RunStarted
from crew.workflow.spec import RunSpec
from workers.supervision import redis_server


@pytest.fixture
def open_execution(programs, tmp_path):
    """Start a Redis. Return a function that opens an execution of one run in it."""
    redis_server.start()
    run = RunStore(Connection(get_embedded_url()), "r")
    assert wait_until(lambda: not run.connection.get_ping_error(), 30)

    def open_run(plan_text=""):
        spec = RunSpec(id=run.id, workspace=tmp_path, node="here", settings=Settings())
        started = RunStarted(run_id=run.id, task="", plan_sha="", steps=1)
        assert run.open_execution(spec, StoredPlan(plan_text, {}), started)
        return run

    yield open_run
    run.connection.redis.close()
    processes.find_process(redis_server.REDIS).kill()


@pytest.fixture
def run(open_execution):
    return open_execution()
