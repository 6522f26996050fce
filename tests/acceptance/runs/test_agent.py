"""Steps with tools, as whole runs with scripted replies."""

import json
import sys
import threading
from pathlib import Path

from tests.support.polling import wait_until
from tests.support.scripted_server import format_verdict, make_reply_sequence

BUGGY_SOURCE = "def add(a, b):\r\n    return a - b\r\n"
FIXED_SOURCE = "def add(a, b):\r\n    return a + b\r\n"
CHECK = "grep -q 'a + b' src/calc.py"


def format_call(name, /, **arguments):
    return json.dumps({"name": name, "arguments": arguments})


LOAD, FINISH = format_call("load", namespace="fs"), format_call("finish", answer="It subtracted.")
READ_CALL = format_call("fs.read", path="src/calc.py")
FIX = format_call("fs.edit", path="src/calc.py", old="a - b", new="a + b")


def script_replies(cli, *replies):
    cli.write_file("src/calc.py", BUGGY_SOURCE)
    cli.intern.reply, cli.manager.reply = make_reply_sequence(*replies), make_reply_sequence(format_verdict())


def write_plan(cli, **fields):
    step = {"id": 1, "title": "Fix", "instructions": "Fix add.", "tools": ["fs", "shell"]}
    cli.write_plan(step | {"target_files": ["src/**"], "acceptance_checks": [CHECK]} | fields)


def test_tool_errors_are_corrected_and_only_targets_change(cli):
    turns = [
        (format_call("teleport"), "unknown tool"),
        ("I will look at the file.", "not a call"),
        (LOAD + LOAD, "several calls"),
        (READ_CALL, "unknown tool"),
        (LOAD, ""),
        (READ_CALL, ""),
        (READ_CALL, "repeat"),
        (FINISH, "unearned finish"),
        (format_call("fs.write", path="tests/test_calc.py", content="pass\n"), "refused"),
        (format_call("fs.write", path="plan.json", content="{}\n"), "refused"),
        (FIX, ""),
        (format_call("load", namespace="shell"), ""),
        (
            format_call(
                "shell.run",
                command="python3 -c \"open('stray', 'w'); import src.calc as c; print(c.add(2, 3))\"",
            ),
            "",
        ),
        (FINISH, ""),
    ]
    script_replies(cli, *(reply for reply, _ in turns))
    assert "It subtracted." in cli.run_crew("agent", "Fix add.", "--check", CHECK)
    events = cli.read_events("tool_called")
    assert [event["slip"] for event in events] == [error_kind for _, error_kind in turns]
    assert events[-2]["result"] == '{"exit_code": 0}\n5'
    assert cli.read_file("src/calc.py") == FIXED_SOURCE
    assert not any(map(cli.has_path, ("tests", "stray", "plan.json")))
    prompts = [call.prompt for call in cli.intern.calls]
    assert all(later.startswith(earlier) for earlier, later in zip(prompts, prompts[1:], strict=False))  # noqa: RUF007
    assert all(event["result"] in prompt for event, prompt in zip(events, prompts[1:], strict=False))
    assert "fs.read" not in json.dumps(cli.intern.calls[4].schema) + prompts[0]
    assert "fs.read" in json.dumps(cli.intern.calls[5].schema)
    assert "+    return a + b" in cli.manager.calls[0].prompt
    cli.run_crew("undo")
    assert cli.read_file("src/calc.py") == BUGGY_SOURCE


def test_failed_checks_restrict_offered_tools(cli):
    check, outside_read = format_call("check"), format_call("fs.read", path="/home/me/calc.py")
    script_replies(cli, check, LOAD, outside_read, READ_CALL, FINISH, FIX, FINISH)
    write_plan(cli)
    cli.run_crew("run")
    offered_tools = [
        {option["properties"]["name"]["enum"][0] for option in call.schema["anyOf"]} & {"check", "finish"}
        for call in cli.intern.calls
    ]
    tool_names = {"check", "finish"}
    assert offered_tools == [tool_names, set(), set(), set(), {"finish"}, set(), tool_names]
    assert 'load(namespace: "fs" or "shell")' in cli.intern.calls[0].prompt
    assert '{"path": "src/calc.py"}' in cli.read_events("tool_called")[1]["result"]
    assert "There are: src/calc.py" in cli.read_events("tool_called")[2]["result"]


def test_corrections_count_toward_max_turns_and_attempt_is_saved(cli):
    script_replies(cli, FIX, "Done, I think.")
    write_plan(cli)
    cli.config["agent"] = {"max_turns": 3, "on_demand": False, "constrained": False}
    assert "agent.max_turns (3)" in cli.run_crew("run", exit_code=1)
    assert [call.schema for call in cli.intern.calls] == [None] * 3
    assert cli.read_file("src/calc.py") == BUGGY_SOURCE
    cli.run_crew("apply", "--step", 1)
    assert cli.read_file("src/calc.py") == FIXED_SOURCE
    cli.run_crew("audit", "--step", 1)
    assert "return a + b" in cli.manager.calls[0].prompt


def test_failed_audit_resumes_loop_and_receipt_covers_read_files(cli):
    cli.write_file("notes.txt", "add adds\n")
    write_news = format_call("fs.write", path="src/NEWS", content="Fixed.\n")
    script_replies(cli, LOAD, format_call("fs.read", path="notes.txt"), FIX, FINISH, write_news, FINISH)
    cli.manager.reply = make_reply_sequence(format_verdict("fail", "Say so in NEWS."), format_verdict())
    write_plan(cli)
    cli.run_crew("run")
    assert "Say so in NEWS." in cli.intern.calls[4].prompt
    assert cli.read_state()["steps"]["1"]["changed"] == ["src/calc.py", "src/NEWS"]
    assert len(cli.read_events("attempt_ended")) == 2
    cli.run_crew("run")
    assert len(cli.intern.calls) == 6
    cli.write_file("notes.txt", "add still adds\n")
    cli.run_crew("run")
    assert len(cli.intern.calls) == 7


def test_user_edit_during_loop_restarts_step(cli):
    script_replies(cli)
    replies = make_reply_sequence(LOAD, FIX, FINISH, LOAD, FIX, FINISH)

    def reply(call):
        if len(cli.intern.calls) == 3:
            cli.write_file("src/calc.py", f"# mine\r\n{BUGGY_SOURCE}")
        return replies(call)

    cli.intern.reply = reply
    write_plan(cli)
    cli.run_crew("run")
    assert cli.read_file("src/calc.py") == f"# mine\r\n{FIXED_SOURCE}"


def test_kill_during_loop_repeats_no_committed_turn(isolated_cli):
    cli, killed = isolated_cli, threading.Event()
    script_replies(cli)
    replies = [LOAD, FIX, READ_CALL, FINISH]

    def reply(call):
        turn = len(call.body["messages"]) // 2 - 1
        if turn == 2:
            killed.wait(60)
        return replies[turn]

    cli.intern.reply = reply
    write_plan(cli)
    cli.run_crew("submit-plan")
    wait_until(lambda: len(cli.intern.calls) == 3)
    cli.machine.kill_all_processes()
    killed.set()
    assert cli.read_file("src/calc.py") == BUGGY_SOURCE
    cli.run_crew("run", "--resume")
    assert cli.read_file("src/calc.py") == FIXED_SOURCE
    # Only the call that was in flight is repeated.
    assert [len(call.body["messages"]) // 2 for call in cli.intern.calls] == [1, 2, 3, 3, 4]
    assert "a + b" in cli.read_events("tool_called")[-2]["result"]


def test_agent_calls_tools_of_real_mcp_server(cli):
    server = Path(__file__).parents[2] / "integration" / "counter_mcp_server.py"
    cli.config["agent"] = {"mcp": {"counter": {"command": [sys.executable, str(server)], "env": ["START"]}}}
    cli.env["START"] = "40"
    add_call = format_call("counter.add", amount={"value": 1})
    invalid_call = format_call("counter.add", amount={"value": "one"})
    script_replies(
        cli,
        format_call("load", namespace="counter"),
        add_call,
        add_call,
        invalid_call,
        format_call("counter.jam"),
        format_call("finish", answer="42"),
    )
    assert cli.run_crew("agent", "Count.", "--tools", "counter").endswith("\n42\n")
    events = cli.read_events("tool_called")
    assert "counter.add(amount: " in events[0]["result"]
    assert [event["result"].split("\n")[-1] for event in events[1:3]] == ["41", "42"]
    assert [event["slip"] for event in events[3:]] == ["bad arguments", "refused", ""]
    assert not cli.manager.calls
    assert not cli.machine.get_processes()["workspace.embedded"].children()
