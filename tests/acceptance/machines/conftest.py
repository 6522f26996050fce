import pytest

from tests.support.namespaces import Namespace
from tests.support.services import Services


@pytest.fixture
def services(programs, tmp_path):
    services = Services(tmp_path / "services")
    yield services
    services.kill()


@pytest.fixture
def add_namespace(request):
    def create():
        namespace = Namespace()
        request.addfinalizer(namespace.remove)
        return namespace

    return create
