import pytest

from crew import processes
from crew.cluster.monitor import read_slot_counts
from crew.engines.call import Health
from crew.polling import wait_until
from crew.settings.schema import Settings
from crew.state.address import get_embedded_url
from crew.state.connection import get_connection
from crew.state.fleet_store import FleetStore, WorkerRegistration
from crew.workflow.queues import get_gpu_queue
from workers.supervision import redis_server

SETTINGS = Settings(manager={"slots": 2})
INTERN, MANAGER = SETTINGS.intern, SETTINGS.manager


@pytest.fixture
def connection():
    redis_server.start()
    connection = get_connection(get_embedded_url())
    assert wait_until(lambda: not connection.get_ping_error(), 30)
    yield connection
    processes.stop_processes("redis")


def test_setting_overrides_server_count_which_overrides_measurement(connection):
    fleet = FleetStore(connection)
    fleet.register_worker(get_gpu_queue(INTERN), WorkerRegistration(slots=16))
    assert read_slot_counts(SETTINGS) == {INTERN.host: 16, MANAGER.host: 2}
    for engine in (INTERN, MANAGER):
        fleet.set_health(engine, Health("m", slots=64))
    assert read_slot_counts(SETTINGS) == {INTERN.host: 64, MANAGER.host: 2}


def test_unreachable_redis_returns_initial_count():
    assert read_slot_counts(SETTINGS) == {INTERN.host: 4, MANAGER.host: 2}


def test_registration_of_another_version_is_readable(connection):
    connection.redis.set("crew:worker:web", '{"machine": "box", "build": "0.0", "unknown_id": "a"}')
    worker = FleetStore(connection).get_workers(["web"])["web"]
    assert (worker.machine, worker.is_same_build) == ("box", False)
