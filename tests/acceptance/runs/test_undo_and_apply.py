import subprocess

from tests.support.cli_harness import make_step
from tests.support.scripted_server import format_verdict


def test_diff_applies_and_undo_reverts_one_run_at_a_time(cli, tmp_path):
    cli.write_file("a.txt", "mine\r\n")
    cli.write_plan(make_step(1, "a.txt"))
    cli.run_crew("run")
    cli.write_plan(make_step(1, "new/b.txt"))
    cli.run_crew("run")
    (outside_path := tmp_path / "elsewhere").mkdir()
    subprocess.run(["git", "apply"], input=cli.run_crew("diff"), text=True, cwd=outside_path, check=True)
    assert (outside_path / "new/b.txt").read_text() == "ok\n"
    cli.run_crew("undo")
    assert (cli.has_path("new"), cli.read_file("a.txt")) == (False, "ok\r\n")
    cli.run_crew("undo")
    assert cli.read_file("a.txt") == "mine\r\n"
    assert "nothing to undo" in cli.run_crew("undo", exit_code=1)


def test_failed_attempt_can_be_applied_edited_and_audited(cli):
    cli.write_plan(make_step(1, "a.txt"), make_step(2, "b.txt", depends_on=[1]))
    cli.replies["a.txt"] = ["nearly\n"]
    cli.run_crew("run", exit_code=1)
    cli.run_crew("apply", "--step", 1)
    assert cli.read_file("a.txt") == "nearly\n"
    cli.run_crew("audit", "--step", 1, exit_code=1)
    cli.write_file("a.txt", "ok, by hand\n")
    cli.run_crew("audit", "--step", 1)
    assert "ok, by hand" in cli.manager.calls[-1].prompt
    cli.run_crew("run", "--resume")
    assert cli.read_statuses() == {"1": "DONE", "2": "DONE"}
    assert cli.count_executor_calls() == {"a.txt": 3, "b.txt": 1}


def test_change_that_fails_audit_is_not_applied(cli):
    cli.write_plan(make_step(1, "a.txt"))
    cli.verdicts["a.txt"] = [format_verdict("fail", "It \x1b[2Jmisses the point.")]
    output = cli.run_crew("run", exit_code=1)
    assert "misses the point" in output
    assert "\x1b" not in output
    assert (cli.read_statuses(), cli.has_path("a.txt")) == ({"1": "AUDIT_FAIL"}, False)
    cli.run_crew("run", "--no-audit")
    assert "Unaudited" in cli.run_crew("status")


def test_target_edited_during_call_is_reread(cli):
    cli.write_file("a.txt", "first\n")
    cli.write_plan(make_step(1, "a.txt"))

    def edit_target(call):
        if len(cli.intern.calls) == 1:
            cli.write_file("a.txt", "second\n")

    cli.run_before_reply(cli.intern, edit_target)
    cli.run_crew("run")
    assert "second" in cli.intern.calls[1].prompt
    cli.run_crew("undo")
    assert cli.read_file("a.txt") == "second\n"
