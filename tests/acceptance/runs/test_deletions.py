from tests.support.cli_harness import make_step
from tests.support.scripted_server import format_verdict

ORIGINAL = "# Notes\n\nThe first point.\n\nThe second point.\n\nThe third point.\n"
SHORTENED_TEXT = "# Notes ok\n\nThe first point.\n\nThe third point.\n"


def prepare_deletion(cli):
    cli.write_file("a.md", ORIGINAL)
    cli.write_plan(make_step(1, "a.md"))
    cli.replies["a.md"] = [SHORTENED_TEXT]


def test_repeated_deletion_is_audited_applied_and_reported(cli):
    prepare_deletion(cli)
    cli.run_crew("run")
    assert "line 5 of a.md:\nThe second point." in cli.intern.calls[1].prompt
    (audit,) = cli.manager.calls
    assert "may be accidents" in audit.prompt and "line 5 of a.md:\nThe second point." in audit.prompt
    assert cli.read_file("a.md") == SHORTENED_TEXT
    assert "a.md, line 5: deletion (confirmed by the audit)" in cli.read_file(".crew/run_report.md")


def test_deletion_that_the_auditor_fails_is_not_applied(cli):
    prepare_deletion(cli)
    cli.verdicts["a.md"] = [format_verdict("fail", "A point is missing.")]
    cli.run_crew("run", exit_code=1)
    assert cli.read_file("a.md") == ORIGINAL


def test_deletion_without_an_auditor_fails_and_can_be_applied_manually(cli):
    prepare_deletion(cli)
    assert "no auditor confirmed" in cli.run_crew("run", "--no-audit", exit_code=1)
    assert (cli.read_file("a.md"), cli.count_executor_calls()) == (ORIGINAL, {"a.md": 2})
    cli.run_crew("apply", "--step", 1)
    assert cli.read_file("a.md") == SHORTENED_TEXT


def test_step_regenerates_its_own_output_but_not_a_users_edit(cli):
    cli.write_plan(make_step(1, "a.md"))
    cli.replies["a.md"] = [f"ok\n{ORIGINAL}", SHORTENED_TEXT, "ok\n"]
    cli.run_crew("run", "--no-audit")
    cli.run_crew("run", "--no-audit", "--fresh")
    assert cli.read_file("a.md") == SHORTENED_TEXT
    cli.write_file("a.md", f"{SHORTENED_TEXT}\nMy own point.\n")
    cli.run_crew("run", "--no-audit", "--fresh", exit_code=1)
    assert "My own point." in cli.read_file("a.md")
