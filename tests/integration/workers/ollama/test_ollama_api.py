import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from workers.ollama.api import API_ERRORS, Ollama

REPLIES = {
    "/api/tags": [{"models": [{"model": "Small:latest"}]}],
    "/api/pull": [{"digest": "a", "total": 9, "completed": 4}, {"error": "disk is full"}],
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200 if self.path in REPLIES else 404)
        self.end_headers()
        self.wfile.write(
            "\n".join(map(json.dumps, REPLIES.get(self.path, [{"error": "not found"}]))).encode()
        )

    do_POST = do_GET  # noqa: N815


@pytest.fixture
def url():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_pull_streams_progress_until_error(url):
    events = Ollama(url).pull("small", stream=True)
    assert next(events).completed == 4
    with pytest.raises(API_ERRORS, match="disk is full"):
        next(events)


def test_error_status_raises_with_server_message(url):
    with pytest.raises(API_ERRORS, match="not found"):
        Ollama(url).get_weights_path("small")


def test_proxy_and_host_variables_are_ignored(url):
    env = os.environ | {"all_proxy": url.replace("http", "socks5"), "no_proxy": "", "OLLAMA_HOST": "a:b"}
    code = f"from workers.ollama.api import Ollama; assert Ollama({url!r}).has_model('small')"
    assert subprocess.run([sys.executable, "-c", code], env=env).returncode == 0
