import json

import pytest

from tests.support.cli_harness import CliHarness, Machine
from tests.support.http_harness import parse_sse_events, run_server


def test_engine_is_listed_measured_and_tuned(cli):
    cli.intern.reply, cli.intern.delay = lambda call: "one two three", 0.02
    with run_server(cli) as served:
        assert {item["name"]: item["ok"] for item in served.http.get("/runtimes").json()}["intern"]
        assert cli.intern.calls == []
        *points, end = parse_sse_events(served.http.post("/runtimes/tune", json={"max_slots": 2}).text)
        assert [json.loads(item["data"])["slots"] for item in points] == [1, 2]
        assert (end["event"], json.loads(end["data"])["model"]) == ("end", "small")
        cli.manager.reply = cli.intern.reply
        assert served.http.post("/runtimes/measure", json={"engine": "manager"}).json()["tokens_a_second"] > 0
        (error_event,) = parse_sse_events(served.http.post("/runtimes/tune", json={"engine": "absent"}).text)
        assert (error_event["event"], "not an enabled engine" in error_event["data"]) == ("error", True)


def test_missing_model_ends_with_error_event(served):
    absent = str(served.cli.root / "absent.gguf")
    last = parse_sse_events(served.http.post("/runtimes/download", json={"model": absent}).text)[-1]
    assert (last["event"], "absent.gguf" in json.loads(last["data"])["error"]["cause"]) == ("error", True)


@pytest.mark.real_model
@pytest.mark.timeout(900)
def test_real_model_is_started_and_routed(real_model, tmp_path):
    with Machine(tmp_path) as machine:
        cli = CliHarness(machine, tmp_path)
        cli.config, cli.env["CREW_HOME"] = {}, str(real_model.home)
        with run_server(cli) as served:
            for route, expected in (("download", "is downloaded"), ("start", "is intern and manager")):
                output = served.http.post(f"/runtimes/{route}", json={"model": real_model.name}).text
                assert (expected in output, parse_sse_events(output)[-1]["event"]) == (True, "end"), output
            client = served.create_openai_client()
            (model,) = client.models.list()
            stream = client.chat.completions.create(
                model=model.id, messages=[{"role": "user", "content": "Hello"}], max_tokens=4, stream=True
            )
            assert "".join(chunk.choices[0].delta.content or "" for chunk in stream).strip()
