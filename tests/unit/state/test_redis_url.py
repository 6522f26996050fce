from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from redis.connection import parse_url

from crew.settings.schema import Redis
from crew.state.broker import CrewApp


@settings(max_examples=30)
@given(st.text(min_size=1), st.sampled_from(["redis", "rediss"]))
def test_both_clients_decode_passwords_identically(password, scheme):
    url = Redis(url=f"{scheme}://me:{quote(password, safe='')}@[::1]:7000/3").url
    broker, parsed_url = CrewApp(url).connection_for_write(), parse_url(url)
    assert (broker.userid, broker.password, broker.hostname) == ("me", password, "::1")
    assert (parsed_url["username"], parsed_url["password"], parsed_url["host"]) == ("me", password, "::1")
    assert (broker.port, broker.virtual_host, bool(broker.ssl)) == (7000, "3", scheme == "rediss")


@pytest.mark.parametrize(
    "url",
    [
        "redis://:s3cret/x@host",
        "redis://:s3cret?x@host",
        "redis://:s3cret#x@host",
        "redis://:s3cret;x@host",
        "redis://:s3cret@",
        "redis://host:s3cret",
        "redis://host/s3cret",
        "redis://host?password=s3cret",
        "redis://host?ssl_ca_certs=/ca.pem",
        "rediss://host?ssl_cert_reqs=none",
        "rediss://host?ssl_ca_certs=relative.pem",
        "rediss://host?ssl_password=s3cret",
        "unix://:s3cret@/run/redis.sock",
        "unix:///run/redis.sock?db=1",
    ],
)
def test_ambiguous_url_is_rejected_without_quoting_it(url):
    with pytest.raises(ValidationError) as error:
        Redis(url=url)
    assert "s3cret" not in error.value.errors()[0]["msg"]


def test_another_projects_celery_variables_are_ignored(monkeypatch):
    for name in (
        "BROKER_URL",
        "BROKER_READ_URL",
        "BROKER_WRITE_URL",
        "RESULT_BACKEND",
        "LOADER",
        "CONFIG_MODULE",
    ):
        monkeypatch.setenv(f"CELERY_{name}", "theirs://theirs")
    app = CrewApp("redis://ours")
    connections = (app.connection(), app.connection_for_read(), app.connection_for_write())
    assert {connection.hostname for connection in connections} == {"ours"}
    assert type(app.backend).__name__ == "DisabledBackend"
