import json
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from crew.cli.setup import initialise_config
from crew.engines import discover
from crew.errors import CrewError
from crew.home import get_user_config


class Listing(BaseHTTPRequestHandler):
    def do_GET(self):
        status, document = self.server.pages.get(self.path, (404, {}))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def pages(monkeypatch):
    """What one loopback server answers. It stands at every usual place."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Listing) as server:
        server.pages = {}
        endpoints = [f"{server.server_port}/{path}" for path in ("api/chat", "v1/chat/completions")]
        monkeypatch.setattr(discover, "DEFAULT_ROUTES", endpoints)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.pages
        server.shutdown()


@pytest.fixture
def tailscale(tmp_path, monkeypatch):
    peers = {
        "mine": {"TailscaleIPs": ["127.0.0.1"], "Online": True, "UserID": 1},
        "asleep": {"TailscaleIPs": ["127.0.0.1"], "Online": False, "UserID": 1},
        "shared": {"TailscaleIPs": ["127.0.0.1"], "Online": True, "UserID": 2},
    }
    program = tmp_path / "tailscale"
    program.write_text(f"#!/bin/sh\necho '{json.dumps({'Self': {'UserID': 1}, 'Peer': peers})}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    return program


def test_largest_model_becomes_manager(pages):
    names = ["qwen3-embedding:8b", "big:480b-cloud", "tiny:135m", "qwen3.5:9b"]
    pages["/api/tags"] = 200, {"models": [{"name": name} for name in names]}
    pages["/v1/models"] = 200, {"data": [{"id": "Qwen/Qwen3-30B-A3B", "max_model_len": 16384}]}
    initialise_config()
    config = tomllib.loads(get_user_config().read_text())
    assert config["intern"]["model"] == "qwen3.5:9b"
    assert (config["manager"]["model"], config["manager"]["num_ctx"]) == ("Qwen/Qwen3-30B-A3B", 16384)
    with pytest.raises(CrewError, match="--force"):
        initialise_config()
    pages.pop("/v1/models")
    initialise_config(force=True)
    assert tomllib.loads(get_user_config().read_text())["manager"]["model"] == "qwen3.5:9b"


def test_no_model_writes_no_config(pages):
    pages["/v1/models"] = 401, {"error": "no key"}
    with pytest.raises(CrewError, match="wants a key"):
        initialise_config()
    assert not get_user_config().exists()


def test_only_own_online_peers_are_probed(pages, tailscale, capsys):
    pages["/api/tags"] = 200, {"models": [{"name": "only"}]}
    initialise_config(tailscale=True, as_json=True)
    hosts = [server["endpoint"].split(":")[1] for server in json.loads(capsys.readouterr().out)["servers"]]
    assert hosts == ["//localhost", "//127.0.0.1"]
    tailscale.unlink()
    with pytest.raises(CrewError, match="not on PATH"):
        discover.list_tailscale_peers()


@pytest.mark.parametrize(
    ("name", "size"), [("mixtral:8x7b", 56), ("gemma3n:e4b", 4), ("SmolLM2-135M", 0.135), ("m-14B-4bit", 14)]
)
def test_size_is_parsed_from_model_name(name, size):
    assert discover.parse_parameter_billions(name) == size
