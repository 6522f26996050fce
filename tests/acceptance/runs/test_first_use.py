import json
from pathlib import Path

import pytest

from crew.cli.reference import render_reference
from tests.support.cli_harness import make_step
from tests.support.scripted_server import make_reply_sequence


def test_brief_produces_plan_that_runs_by_reviewed_hash(cli):
    cli.write_file("brief.md", "Make a.txt say ok.")
    plans = ({"task": "Say ok", "steps": [make_step(1, "a.txt", check)]} for check in ("rm a.txt", None))
    cli.manager.reply = make_reply_sequence(*map(json.dumps, plans))
    sha = cli.run_json("plan", "--brief", "brief.md")["sha"]
    assert "allowed" in cli.manager.calls[1].prompt
    assert not cli.intern.calls
    cli.manager.reply = cli.generate_reply
    cli.run_crew("run", "--plan-sha", sha[:12])
    assert cli.read_file("a.txt") == "ok\n"


def test_stack_starts_automatically_and_down_stops_it(isolated_cli):
    cli = isolated_cli
    cli.write_plan(make_step(1, "a.txt"))
    cli.run_crew("submit-plan")
    assert "1 of 1 step done" in cli.run_crew("status", "--watch") + cli.run_crew("status")
    assert {"redis", "supervisor", "workspace.embedded"} <= cli.machine.get_processes().keys()
    cli.run_crew("down")
    assert not cli.machine.get_processes()


@pytest.mark.real_model
@pytest.mark.timeout(600)
def test_real_model_produces_verified_file(isolated_cli, real_model):
    cli = isolated_cli
    engine = {
        "endpoint": f"{real_model.url}/api/chat",
        "model": real_model.name,
        "num_ctx": real_model.window,
    }
    cli.config |= {role: engine | {"max_tokens": 64, "temperature": 0} for role in ("intern", "manager")}
    cli.write_file("note.txt", "The meeting is in Paris.\n")
    schema = {
        "type": "object",
        "properties": {"city": {"type": "string", "maxLength": 20}},
        "required": ["city"],
        "additionalProperties": False,
    }
    task = {"instructions": "Which city is the meeting in?", "context_files": ["note.txt"]}
    cli.write_plan(make_step(1, "city.json", "grep -q Paris city.json", output_schema=schema, **task))
    assert "Director must review" in cli.run_crew("run")
    assert "Paris" in json.loads(cli.read_file("city.json"))["city"]
    assert cli.read_events("model_called")[0]["reply_tokens"] > 0


def test_command_reference_is_current():
    assert (Path(__file__).parents[3] / "docs/commands.md").read_text() == render_reference()
