import pytest

from crew.build import get_build_id
from crew.cluster import embedded
from crew.cluster.monitor import FleetMonitor
from crew.engines.call import Health
from crew.settings.schema import Settings
from crew.state.fleet_store import FleetStore, WorkerRegistration
from crew.workflow.queues import get_gpu_queue
from crew.workflow.spec import RunSpec
from tests.support.scripted_server import ScriptedServer


@pytest.fixture
def connection(cli, monkeypatch):
    cli.run_crew("up")
    monkeypatch.setenv("CREW_HOME", str(cli.machine.home))
    return embedded.connect_or_start(Settings())


@pytest.fixture
def endpoint_without_worker():
    with ScriptedServer() as server:
        yield server.get_endpoint()


def test_health_is_valid_only_while_reporting_worker_is_alive(connection, endpoint_without_worker, tmp_path):
    settings = Settings(intern={"endpoint": endpoint_without_worker}, manager={"enabled": False})
    engine, fleet = settings.intern, FleetStore(connection)
    monitor = FleetMonitor(connection, RunSpec(id="a", workspace=tmp_path, node="here", settings=settings))

    def poll_health():
        monitor.poll_fleet()
        return monitor.engine_states["intern"][0]

    fleet.set_health(engine, Health("m"))
    assert poll_health() is None
    for instance_id in ("first", "restarted"):
        fleet.register_worker(
            get_gpu_queue(engine), WorkerRegistration("seat", instance_id, "here", get_build_id())
        )
        assert poll_health() is None
        fleet.set_health(engine, Health("m"))
        assert poll_health() == Health("m")
