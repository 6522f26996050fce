import json
import os
import signal

import openai
import pytest

from tests.support.http_harness import run_server
from tests.support.polling import wait_until
from tests.support.scripted_server import make_reply_sequence


def make_tool_call(name, /, **arguments):
    return json.dumps({"name": name, "arguments": arguments})


def make_request(text, **fields):
    return {"model": "crew-agent", "messages": [{"role": "user", "content": text}]} | fields


def test_request_cannot_widen_agent_tools_or_targets(cli):
    cli.config["agent"] = {"max_turns": 6}
    load, finish = make_tool_call("load", namespace="fs"), make_tool_call("finish", answer="It is ok now.")
    with run_server(cli, "--check", "grep -q ok a.txt", "--target", "a.txt") as served:
        client = served.create_openai_client("/v1")
        assert [model.id for model in client.models.list()] == ["crew-agent"]
        assert [item["name"] for item in served.http.get("/tools").json() if item["granted"]] == ["fs"]

        cli.intern.reply = make_reply_sequence(
            load, make_tool_call("fs.write", path="a.txt", content="no\n"), finish
        )
        with pytest.raises(openai.UnprocessableEntityError, match="did not reach its goal"):
            client.chat.completions.create(**make_request("Make it ok."))
        assert not cli.has_path("a.txt")

        writes = (make_tool_call("fs.write", path=path, content="ok\n") for path in ("b.txt", "a.txt"))
        cli.intern.reply = make_reply_sequence(
            make_tool_call("load", namespace="shell"), load, *writes, finish
        )
        overrides = {"tools": ["shell"], "targets": ["**"]}
        request = make_request(
            "Make it ok.", stream=True, stream_options={"include_usage": True}, extra_body=overrides
        )
        *chunks, last = client.chat.completions.create(**request)
        content = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        assert content == "It is ok now.\n\nChanged: a.txt"
        assert (chunks[-1].choices[0].finish_reason, last.usage.total_tokens > 0) == ("stop", True)
        assert (cli.read_file("a.txt"), cli.has_path("b.txt")) == ("ok\n", False)
        assert [bool(item["slip"]) for item in cli.read_events("tool_called")] == [
            True,
            False,
            True,
            False,
            False,
        ]


def test_agent_answers_and_is_cancelled_on_disconnect_or_sigint(cli):
    def is_cancelled():
        return (cli.read_state()["ending"] or {}).get("kind") == "cancelled"

    with run_server(cli) as served:
        client = served.create_openai_client("/v1")
        cli.intern.reply = make_reply_sequence(make_tool_call("finish", answer="Forty-two."))
        assert (
            client.chat.completions.create(**make_request("What?")).choices[0].message.content == "Forty-two."
        )

        cli.intern.delay = 100
        with client.chat.completions.create(**make_request("Why?", stream=True)):
            wait_until(lambda: cli.intern.in_flight)
        wait_until(lambda: is_cancelled() and not cli.intern.in_flight)
        served.http.get("/runs/latest/events")  # to its very end

        with client.chat.completions.create(**make_request("How?", stream=True)):
            wait_until(lambda: cli.intern.in_flight)
            os.kill(served.pid, signal.SIGINT)
            wait_until(lambda: is_cancelled() and not cli.intern.in_flight)
    assert served.read_log() == ""


def test_invalid_agent_tools_are_rejected_at_startup(served):
    assert "teleport" in served.cli.run_crew("serve", "--port", 0, "--tools", "teleport", exit_code=1)


@pytest.mark.parametrize(
    ("body", "status"), [(make_request(" "), 400), (make_request("Hello", model="small"), 404)]
)
def test_invalid_chat_request_starts_no_run(served, body, status):
    assert served.http.post("/v1/chat/completions", json=body).status_code == status
    assert served.http.get("/runs").json() == []
