import json
import threading

import pytest

from tests.support.cli_harness import get_target, make_step
from tests.support.polling import wait_until
from tests.support.scripted_server import ErrorReply, ScriptedServer


@pytest.fixture(scope="module")
def third_server():
    with ScriptedServer(models=["other"]) as server:
        yield server


@pytest.fixture
def add_engine(cli, third_server):
    """A function that configures the engine `extra` on a third server and returns that server."""

    def add_engine(protocol="openai", **settings):
        server = third_server
        server.reply, server.calls, server.key, server.models = cli.generate_reply, [], None, ["other"]
        extra = {"endpoint": server.get_endpoint(protocol), "model": "other", "slots": 4}
        cli.config["engines"] = {"extra": extra | settings}
        return server

    return add_engine


def write_plan(cli, count):
    cli.write_plan(*(make_step(n, f"{n}.txt") for n in range(1, count + 1)))


def read_attempt_counts(cli):
    return {outcome["attempts"] for outcome in cli.read_state()["steps"].values()}


def test_busy_or_rate_limited_local_engine_causes_no_paid_fallback(cli, add_engine):
    paid = add_engine(tier="paid", weight=100, claims=["structured_output"])
    cli.config["intern"]["slots"] = 1
    cli.intern.delay = 0.1
    write_plan(cli, 5)
    cli.replies["1.txt"] = [ErrorReply(429, headers={"Retry-After": "0.1"})] * 4 + ["ok\n"]
    assert "paid engine" not in cli.run_crew("run")
    assert not paid.calls
    assert read_attempt_counts(cli) == {1}


def test_paid_fallback_is_reported_and_stops_at_token_limit(cli, add_engine):
    paid = add_engine("anthropic", tier="paid", slots=1, claims=["structured_output"])
    paid.reply = lambda call: cli.generate_reply(call) if get_target(call) else '{"hue_7": "teal"}'
    cli.config["intern"]["model"] = "missing"
    cli.config["run"]["max_paid_tokens"] = 100
    write_plan(cli, 4)
    output = cli.run_crew("run", exit_code=78)
    assert "run.max_paid_tokens" in output
    assert len(list(filter(get_target, paid.calls))) == 0
    logged = [event["text"] for event in cli.read_events("notice")]
    notices = cli.read_ledger()[-1]["notices"]
    for text in (output, cli.read_file(".crew/run_report.md"), str(logged), str(notices)):
        assert "paid engine extra, because intern: model absent" in text

    cli.config["run"]["max_paid_tokens"] = 1_000_000
    cli.run_crew("run", "--resume")
    assert len(list(filter(get_target, paid.calls))) == 4
    assert cli.read_ledger()[-1]["tokens"]["paid"] > 0


def test_concurrent_paid_calls_and_resume_respect_limit(cli, add_engine):
    paid = add_engine(tier="paid", slots=8, max_tokens=500)
    paid.reply = lambda call: (
        cli.generate_reply(call) + "".join(f"Remark {number}. " for number in range(150))
    )
    paid.delay = 0.1
    cli.config["intern"]["model"] = "missing"
    cli.config["run"]["max_paid_tokens"] = 3500
    write_plan(cli, 40)
    for arguments in ((), ("--resume",)):
        assert "run.max_paid_tokens" in cli.run_crew("run", "--no-audit", *arguments, exit_code=78)
        assert 1500 < cli.read_ledger()[-1]["tokens"]["paid"] <= 3500


def test_engine_with_false_claim_gets_no_step(cli, add_engine):
    extra = add_engine(weight=100, claims=["tool_calls"])
    extra.reply = lambda call: "I would rather not."
    write_plan(cli, 2)
    assert "claim not proven" in cli.run_crew("run", "--engines", "extra,manager", exit_code=78)
    assert not cli.intern.calls
    cli.run_crew("run")
    assert not any(map(get_target, extra.calls))


def test_retry_reuses_engine_pool_unless_overridden(cli, add_engine):
    extra = add_engine(weight=100)
    write_plan(cli, 1)
    cli.replies["1.txt"] = ["bad\n"] * 100
    cli.run_crew("run", "--engines", "intern,manager", exit_code=1)
    cli.run_crew("retry", exit_code=1)
    cli.run_crew("run", "--resume", exit_code=1)
    assert not extra.calls
    cli.run_crew("retry", "--step", 1, "--engines", "extra,manager", exit_code=1)
    assert extra.calls
    del cli.config["engines"]["extra"]
    cli.run_crew("retry", exit_code=1)
    cli.run_crew("retry", "--engines", "intern", "--no-audit", exit_code=1)
    assert "`--engines intern`" in cli.run_crew("retry", exit_code=78)


def test_planning_uses_paid_engine_only_when_selected(cli, add_engine):
    paid = add_engine(tier="paid", roles=["manager"])
    answers = [ErrorReply(429, headers={"Retry-After": "0.1"})] * 3
    paid.reply = lambda call: (
        answers.pop() if answers else json.dumps({"task": "A", "steps": [make_step(1, "a.txt")]})
    )
    cli.config["manager"]["model"] = "missing"
    cli.write_file("brief.md", "Write a.txt.")
    cli.run_crew("plan", "--brief", "brief.md", exit_code=78)
    assert not paid.calls
    assert "paid engine extra" in cli.run_crew("plan", "--brief", "brief.md", "--engines", "extra")
    assert cli.has_path("plan.json")


def test_executor_model_never_audits_under_another_engine_name(cli, add_engine):
    duplicate = add_engine(roles=["manager"], model="", weight=100)
    duplicate.models = ["small"]
    write_plan(cli, 3)
    cli.run_crew("run")
    assert (len(duplicate.calls), len(cli.manager.calls)) == (0, 3)


@pytest.mark.parametrize(("status", "expected"), [(401, "key refused"), (402, "credit spent")])
def test_permanent_error_parks_after_one_call_and_resume_continues(cli, status, expected):
    cli.manager.reply = lambda call: ErrorReply(status)
    write_plan(cli, 1)
    output = cli.run_crew("run", exit_code=78)
    assert all(word in output for word in (expected, "manager", "large", "crew doctor"))
    assert len(cli.manager.calls) == 1
    assert expected in cli.run_crew("doctor", exit_code=78)
    cli.manager.reply = cli.generate_reply
    cli.run_crew("run", "--resume")
    assert (len(cli.intern.calls), read_attempt_counts(cli)) == (1, {1})


def test_step_with_persistent_server_error_fails_alone(cli):
    cli.config["run"]["max_transport_retries"] = 1
    write_plan(cli, 2)
    failed = threading.Event()

    def reply(call):
        if get_target(call) == "2.txt":
            wait_until(lambda: cli.count_executor_calls()["1.txt"] == 2)
            return cli.generate_reply(call)
        if failed.is_set():
            wait_until(lambda: cli.manager.calls)
        failed.set()
        return ErrorReply(500)

    cli.intern.reply = reply
    assert "answers other steps" in cli.run_crew("run", "--keep-going", exit_code=1)
    assert cli.read_statuses() == {"1": "FAILED", "2": "DONE"}


def test_circuit_opens_and_closes_after_one_probe(cli):
    cli.config["intern"]["slots"] = 1
    cli.config["run"]["max_transport_retries"] = 5
    cli.intern.reply = lambda call: (
        ErrorReply(500) if len(cli.intern.calls) <= 3 else cli.generate_reply(call)
    )
    write_plan(cli, 3)
    assert "its last 3 calls failed" in cli.run_crew("run")
    assert cli.intern.calls[3].arrived - cli.intern.calls[2].arrived >= 15
    assert (len(cli.intern.calls), read_attempt_counts(cli)) == (6, {1})


def test_killing_one_of_two_engines_fails_no_step(cli, add_engine):
    extra = add_engine(weight=3)

    def stop_server(call):
        threading.Thread(target=extra.stop).start()
        wait_until(lambda: not extra.is_listening)
        return ErrorReply(500)

    extra.reply = lambda call: stop_server(call) if len(extra.calls) > 2 else cli.generate_reply(call)
    write_plan(cli, 12)
    try:
        cli.run_crew("run")
        assert not extra.is_listening
    finally:
        extra.stop()
        extra.start()
    assert read_attempt_counts(cli) == {1}
