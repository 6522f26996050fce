import os
import sys

import pytest

from tests.support.cli_harness import get_target, make_step
from tests.support.polling import wait_until
from tests.support.scripted_server import ErrorReply, TruncatedReply, format_verdict


def test_step_reads_output_of_earlier_step(cli):
    cli.write_plan(make_step(1, "a.txt"), make_step(2, "b.txt", context_files=["a.txt"]))
    cli.replies["a.txt"] = ["ok from the first\n"]
    assert "2 of 2 steps done" in cli.run_crew("run")
    assert cli.read_file("b.txt") == "ok\n"
    assert "ok from the first" in cli.intern.calls[1].prompt
    assert [call["role"] for call in cli.read_events("model_called")] == ["executor", "auditor"] * 2


def test_retry_prompt_includes_previous_failure(cli):
    cli.write_plan(make_step(1, "a.txt"))
    cli.replies["a.txt"] = [TruncatedReply("a.txt\n```\no"), "ok but rude\n", "ok\n"]
    cli.verdicts["a.txt"] = [format_verdict("fail", "It is rude."), format_verdict()]
    cli.run_crew("run")
    assert cli.read_file("a.txt") == "ok\n"
    assert "It is rude." in cli.intern.calls[2].prompt
    assert cli.read_state()["steps"]["1"]["attempts"] == 3


def test_failed_step_changes_nothing_and_blocks_dependents(cli):
    cli.write_file("a.txt", "mine\n")
    cli.write_plan(make_step(1, "a.txt"), make_step(2, "b.txt", depends_on=[1]), make_step(3, "c.txt"))
    cli.replies["a.txt"] = ["no\n"]
    cli.run_crew("run", "--keep-going", exit_code=1)
    assert cli.read_statuses() == {"1": "FAILED", "2": "BLOCKED", "3": "DONE"}
    assert cli.read_file("a.txt") == "mine\n"
    report = cli.read_file(".crew/run_report.md")
    assert report.index("Step 1") < report.index("crew retry") < report.index("## Steps")


def test_server_error_consumes_no_attempt(cli):
    cli.write_plan(make_step(1, "a.txt"))
    cli.replies["a.txt"] = [ErrorReply(500), "ok\n"]
    cli.run_crew("run")
    assert cli.read_state()["steps"]["1"]["attempts"] == 1


def test_independent_steps_fill_the_slots_and_never_exceed_them(cli):
    cli.write_plan(*(make_step(n, f"{n}.txt") for n in range(1, 13)))
    cli.run_before_reply(cli.intern, lambda _: wait_until(lambda: cli.intern.peak >= 4))
    cli.run_crew("run")
    assert cli.intern.peak == 4
    assert sorted(map(get_target, cli.manager.calls)) == sorted(f"{n}.txt" for n in range(1, 13))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinities")
def test_check_can_use_every_core(cli):
    cores = len(os.sched_getaffinity(0))
    cli.write_plan(
        make_step(1, "a.txt", f"python3 -c 'import os; assert len(os.sched_getaffinity(0)) == {cores}'")
    )
    cli.run_crew("run")
