import json

from tests.support.cli_harness import make_step
from tests.support.scripted_server import format_files


def test_formatted_bytes_are_audited_and_applied(cli):
    cli.write_file("format.py", "open('a.txt', 'wb').write(b'formatted\\r\\nok\\n')\n")
    cli.write_plan(make_step(1, "a.txt", "python3 format.py"))
    cli.intern.reply = lambda call: format_files({"a.txt": "unformatted\n"})
    cli.run_crew("run")
    assert (cli.workspace / "a.txt").read_bytes() == b"formatted\r\nok\n"
    (audit,) = cli.manager.calls
    assert "formatted" in audit.prompt
    assert "unformatted" not in audit.prompt


def test_agent_step_applies_formatted_bytes(cli):
    cli.write_file("format.py", "open('a.txt', 'wb').write(b'formatted\\r\\nok\\n')\n")
    cli.config["agent"] = {"on_demand": False}
    cli.write_plan(make_step(1, "a.txt", "python3 format.py", tools=["fs"]))
    calls = iter([("fs.write", {"path": "a.txt", "content": "unformatted\n"}), ("finish", {})])
    cli.intern.reply = lambda call: json.dumps(dict(zip(("name", "arguments"), next(calls), strict=True)))
    cli.run_crew("run")
    assert (cli.workspace / "a.txt").read_bytes() == b"formatted\r\nok\n"
