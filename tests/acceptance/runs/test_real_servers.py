"""Doctor and a run against the real servers, with the smallest real model."""

import json
import shutil
import subprocess

import pytest

from crew.engines.client import probe_engine
from crew.settings.schema import Engine
from tests.support.cli_harness import make_step
from tests.support.polling import wait_until
from tests.support.services import find_free_port
from workers.ollama.api import Ollama

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(900)]
KEY = "sk-for-this-test"


def run_doctor_and_plan(cli, **intern):
    cli.config["intern"] = intern | {"claims": ["structured_output"], "max_tokens": 40}
    status = cli.run_json("doctor")["engines"][0]
    assert status["claims"] == {"structured_output": True}
    hue = {"type": "object", "properties": {"hue": {"enum": ["teal"]}}, "required": ["hue"]}
    cli.write_plan(
        make_step(1, "a.json", "grep -q teal a.json", output_schema=hue | {"additionalProperties": False})
    )
    cli.run_crew("run", "--no-audit")
    assert json.loads(cli.read_file("a.json")) == {"hue": "teal"}
    return status


def test_doctor_and_run_work_on_ollama(cli, real_model):
    endpoint = f"{real_model.url}/api/chat"
    status = run_doctor_and_plan(cli, endpoint=endpoint, model=real_model.name, num_ctx=real_model.window)
    assert (status["server"], status["window"]) == ("Ollama", real_model.window)
    cli.config["intern"]["claims"] = ["tool_calls"]  # the model's template does not support tools
    assert cli.run_json("doctor", exit_code=78)["engines"][0]["claims"] == {"tool_calls": False}


@pytest.fixture
def llama_server(real_model):
    if not (program := shutil.which("llama-server")):
        pytest.skip("llama-server is not on PATH")
    weights = Ollama(real_model.url).get_weights_path(real_model.name)
    port = find_free_port()
    options = f"--port {port} --parallel 2 --ctx-size 4096 --threads 1 --alias smol --api-key {KEY}"
    endpoint = f"http://127.0.0.1:{port}/v1/chat/completions"
    with subprocess.Popen([program, "--model", weights, *options.split()]) as server:
        try:
            wait_until(lambda: not probe_engine(Engine(endpoint=endpoint), KEY).fault, 180)
            yield endpoint
        finally:
            server.kill()


def test_doctor_run_and_tune_work_on_llama_server(cli, llama_server):
    cli.env["LLAMA_KEY"] = KEY
    status = run_doctor_and_plan(cli, endpoint=llama_server, model="", api_key_env="LLAMA_KEY")
    values = [status[name] for name in ("server", "model", "window", "slots", "slots_from")]
    assert values == ["llama.cpp", "smol", 2048, 2, "server"]
    assert cli.run_json("tune", "--max-slots", 1, "--tokens", 2)["curve"][0]["tokens_a_second"] > 0
    cli.env["LLAMA_KEY"] = "wrong"
    assert "key refused" in cli.run_crew("health", exit_code=78)
