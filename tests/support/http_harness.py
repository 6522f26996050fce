"""Starts `crew serve` as a subprocess, and provides HTTP clients for it."""

import json
import signal
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.cli_harness import CliHarness


@dataclass
class HttpHarness:
    cli: CliHarness
    url: str
    token: str
    http: httpx.Client
    pid: int

    def create_openai_client(self, path="/fleet/v1"):
        import openai

        client = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(base_url=self.url + path, api_key=self.token, max_retries=0, http_client=client)

    def read_log(self):
        return (self.cli.root / "serve.log").read_text()


@contextmanager
def run_server(cli, *options):
    with (
        (cli.root / "serve.log").open("w") as log,
        cli.start_crew("serve", "--port", 0, "--json", *options, stderr=log) as process,
    ):
        try:
            startup = json.loads(process.stdout.readline())
            token = Path(startup["token_file"]).read_text().strip()
            headers = {"Authorization": f"Bearer {token}"}
            with httpx.Client(base_url=startup["url"], headers=headers, timeout=90, trust_env=False) as http:
                yield (harness := HttpHarness(cli, startup["url"], token, http, process.pid))
        finally:
            process.send_signal(signal.SIGTERM)
    assert "Traceback" not in harness.read_log(), harness.read_log()
    assert token not in harness.read_log()


def parse_sse_events(text):
    """Return the fields of each server-sent event in `text`."""
    blocks = (block.split("\n") for block in text.split("\n\n") if block and not block.startswith(":"))
    return [dict(line.split(": ", 1) for line in block) for block in blocks]
