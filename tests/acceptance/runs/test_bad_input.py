import json
import socket

import pytest

from tests.support.cli_harness import make_step


@pytest.mark.parametrize(
    ("plan", "arguments", "expected"),
    [
        (None, [], "plan.json"),
        ('{"task": "t", "steps": [}', [], "line 1"),
        ([make_step(1, "../out.txt")], [], "../out.txt"),
        ([make_step(1, "a.txt", "curl localhost", context_file=["x"])], [], "context_files.*curl"),
        ([make_step(1, "a.txt")], ["--step", "7"], "no step 7"),
        ([make_step(1, "a.txt")], ["--plan-sha", "zz"], "sha256"),
    ],
)
def test_invalid_plan_is_rejected_before_any_write(cli, plan, arguments, expected):
    if plan:
        cli.write_file(
            "plan.json", plan if isinstance(plan, str) else json.dumps({"task": "t", "steps": plan})
        )
    output = cli.run_crew("run", *arguments, exit_code=1)
    assert all(fragment in output for fragment in expected.split(".*"))
    assert {file.name for file in cli.workspace.iterdir()} <= {"plan.json"}
    assert not cli.intern.calls


def test_invalid_unicode_in_an_argument_or_a_plan_is_rejected(cli):
    text = "caf\udce9"
    for arguments in (("agent", text), ("retry", "--hint", text), ("map", "Go.", "--check", text)):
        assert "not valid Unicode" in cli.run_crew(*arguments, exit_code=2)
    cli.write_file(
        "plan.json", json.dumps({"task": "t", "steps": [make_step(1, "a.txt", instructions=text)]})
    )
    assert "not valid Unicode" in cli.run_crew("run", exit_code=1)


def test_json_error_names_invalid_setting(cli):
    cli.write_plan(make_step(1, "a.txt"))
    cli.config["intern"]["slots"] = 0
    assert "intern.slots" in cli.run_json("run", exit_code=78)["error"]


def test_plan_with_bom_and_crlf_runs(cli):
    plan = json.dumps({"task": "Café", "steps": [make_step(1, "né e.txt")]}, indent=1, ensure_ascii=False)
    cli.write_file("plan.json", "\ufeff" + plan.replace("\n", "\r\n"))
    cli.run_crew("run")
    assert cli.read_file("né e.txt") == "ok\n"


def test_unreachable_server_or_missing_model_parks_run(cli):
    cli.write_plan(make_step(1, "a.txt"))
    valid_config = dict(cli.config["intern"])
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        cli.config["intern"]["endpoint"] = f"http://127.0.0.1:{unused_socket.getsockname()[1]}/api/chat"
        assert "crew doctor" in cli.run_crew("run", exit_code=78)
    cli.config["intern"] = valid_config | {"model": "absent"}
    assert "absent" in cli.run_crew("run", "--resume", exit_code=78)
    cli.config["intern"] = valid_config
    cli.run_crew("run", "--resume")
    assert cli.read_state()["steps"]["1"]["attempts"] == 1
