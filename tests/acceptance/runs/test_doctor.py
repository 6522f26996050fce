import json

from tests.support.cli_harness import make_step
from tests.support.scripted_server import ErrorReply, ToolCall

CLAIMS = ["structured_output", "tool_calls"]


def reply_to_probe(call):
    answer = json.dumps({"hue_7": "teal"})
    return ToolCall("paint", answer) if "tools" in call.body else answer


def test_doctor_verifies_claims_and_never_prints_api_key(cli, monkeypatch):
    monkeypatch.setattr(cli.manager, "key", "sk-very-secret")
    cli.env["LARGE_KEY"] = "sk-very-secret"
    cli.config["manager"] |= {"api_key_env": "LARGE_KEY", "claims": CLAIMS}
    cli.manager.reply = reply_to_probe
    output = cli.run_crew("doctor")
    for text in ("from LARGE_KEY", "tool_calls proven", "32,768 tokens", "4 (as set)", "redis", "sandbox"):
        assert text in output
    assert (len(cli.intern.calls), len(cli.manager.calls)) == (0, 2)

    cli.env["LARGE_KEY"] = "sk-quite-wrong"
    cli.config["intern"]["claims"] = CLAIMS
    cli.intern.reply = lambda call: (
        ErrorReply(400, "no tools here") if "tools" in call.body else reply_to_probe(call)
    )
    cli.config["searxng"] = {"endpoint": cli.intern.url + "/search"}
    result = cli.run_json("doctor", exit_code=78)
    intern, manager = result["engines"]
    assert intern["claims"] == {"structured_output": True, "tool_calls": False}
    assert "no tools here" in intern["fault"]
    assert manager["cure"] == "Put a valid key in LARGE_KEY."
    assert "sk-" not in json.dumps(result)
    assert [part["name"] for part in result["parts"] if not part["ok"] and part["cure"]] == ["search"]


def test_models_shows_ledger_statistics_and_self_test_calls_no_model(cli):
    cli.write_plan(make_step(1, "a.txt"))
    cli.replies["a.txt"] = [ErrorReply(500), "ok\n"]
    cli.run_crew("run")
    name, model, *_, speed, calls, steps, state = cli.run_crew("models").splitlines()[1].split()
    assert (name, model, calls, steps, state) == ("intern", "small", "50%", "100%", "ok")
    assert speed != "-"

    cli.intern.calls.clear()
    cli.config["engines"] = {"cloud": cli.config["intern"] | {"tier": "paid", "claims": CLAIMS}}
    cli.config["intern"]["model"] = "missing"
    intern, _, auditor = cli.run_json("--self-test")
    assert intern["engines"] == ["cloud"]
    assert intern["note"].startswith("paid; not intern: model absent")
    assert auditor["engines"] == ["manager"]
    assert "crew up --model" in cli.run_crew("health", exit_code=78)
    assert not cli.intern.calls


def test_doctor_reports_other_components_when_redis_is_down(cli):
    cli.config["redis"] = {"url": f"unix://{cli.root}/none.sock"}
    assert [(part["name"], part["ok"]) for part in cli.run_json("doctor", exit_code=78)["parts"]] == [
        ("redis", False),
        ("sandbox", True),
        ("search", True),
    ]


def test_tune_exceeds_configured_slots_and_stops_at_rate_limit(cli):
    cli.config["intern"]["slots"] = 1
    cli.intern.delay = 0.15

    def reply(call):
        return ErrorReply(429, "slow down") if cli.intern.in_flight > 1 else "one two three"

    cli.intern.reply = reply
    result = cli.run_json("tune")
    assert [point["slots"] for point in result["curve"]] == [1]
    assert "At 2 at once" in result["advice"][0]
    assert "not an enabled engine" in cli.run_crew("tune", "nobody", exit_code=78)
