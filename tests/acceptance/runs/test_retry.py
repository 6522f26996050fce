import pytest

from crew.step_key import StepKey
from tests.support.cli_harness import get_target, make_step


def test_step_retry_accepts_hint_or_escalation_and_unblocks_only_dependents(cli):
    cli.write_plan(
        make_step(1, "a.txt"),
        make_step(2, "b.txt"),
        make_step(3, "after-a.txt", depends_on=[1]),
        make_step(4, "after-both.txt", depends_on=[1, 2]),
        make_step(5, "fine.txt"),
    )
    cli.config["run"]["max_step_retries"] = 0
    cli.replies = {"a.txt": ["no\n", "ok\n"], "b.txt": ["no\n", "ok\n"]}
    cli.run_crew("run", "--keep-going", exit_code=1)

    assert "Run partial" in cli.run_crew("retry", "--step", 1, "--hint", "Say the short word.")
    assert cli.run_json("status")["ending"]["kind"] == "partial"
    assert list(cli.read_statuses().values()) == ["DONE", "FAILED", "DONE", "BLOCKED", "DONE"]
    assert [get_target(call) for call in cli.intern.calls if "the short word" in call.prompt] == ["a.txt"]

    assert "Run completed" in cli.run_crew("retry", "--step", 2, "--escalate")
    assert set(cli.read_statuses().values()) == {"DONE"}
    assert [get_target(call) for call in cli.manager.calls if not call.is_audit] == ["b.txt"]
    assert cli.count_executor_calls() == {
        "a.txt": 2,
        "b.txt": 2,
        "after-a.txt": 1,
        "after-both.txt": 1,
        "fine.txt": 1,
    }
    assert len((cli.root / "ledger.jsonl").read_text().splitlines()) == 1


def test_only_retry_accepts_edited_plan_and_keeps_done_steps(cli):
    cli.write_plan(make_step(1, "a.txt"), make_step(2, "b.txt", "grep -q typo b.txt", depends_on=[1]))
    cli.config["run"]["max_step_retries"] = 0
    cli.run_crew("run", exit_code=1)
    cli.write_plan(make_step(1, "a.txt", title="Reworded"), make_step(2, "b.txt", depends_on=[1]))
    assert "has changed" in cli.run_crew("run", "--resume", exit_code=1)
    assert "has been edited" in cli.run_crew("retry")
    assert cli.count_executor_calls() == {"a.txt": 1, "b.txt": 2}


@pytest.mark.parametrize("options", [(), ("--fresh",)])
def test_item_renamed_manually_remains_in_the_run_and_reaches_later_steps(cli, options):
    cli.write_file("a.js", "old\n")
    cli.write_file("b.js", "old\n")
    renames = [{"from": "{{item}}", "to": "{{stem}}.ts"}]
    cli.write_plan(
        make_step(1, "{{stem}}.ts", "grep -q ok {{stem}}.ts", for_each="*.js", rename_files=renames),
        make_step(2, "list.txt", context_files=["*.ts"]),
    )
    cli.config["run"]["max_step_retries"] = 0
    cli.replies["b.ts"] = ["old\nno\n"]
    cli.replies["a.ts"] = ["old\nok\n"]
    cli.run_crew("run", *options, exit_code=1)
    cli.run_crew("apply", "--step", "1:b.js")
    cli.write_file("b.ts", "ok, fixed manually\n")
    cli.run_crew("audit", "--step", "1:b.js")
    cli.run_crew("run", "--resume")
    assert cli.read_statuses() == {"1:a.js": "DONE", "1:b.js": "DONE", "2": "DONE"}
    assert "fixed manually" in cli.intern.calls[-1].prompt


@pytest.mark.parametrize(
    ("key", "expected"), [("1:docs/C", True), ("1:docs/C#2", True), ("1:docs/C#.md", False)]
)
def test_item_name_selects_only_its_numbered_parts(key, expected):
    assert StepKey(key).matches_selector("1:docs/C") == expected


def test_skip_unblocks_dependents(cli):
    cli.write_plan(make_step(1, "a.txt"), make_step(2, "b.txt", depends_on=[1]))
    cli.config["run"]["max_step_retries"] = 0
    cli.replies["a.txt"] = ["no\n"]
    cli.run_crew("run", exit_code=1)
    cli.run_crew("skip", "--failed")
    cli.run_crew("run", "--resume")
    assert cli.read_statuses() == {"1": "SKIPPED", "2": "DONE"}
    assert cli.count_executor_calls() == {"a.txt": 1, "b.txt": 1}
    assert "nothing to skip" in cli.run_crew("skip", "--step", 2, exit_code=1)


def test_retry_respects_pending_dependencies(cli):
    cli.write_plan(make_step(1, "a.txt"), make_step(2, "b.txt"), make_step(3, "c.txt", depends_on=[1, 2]))
    cli.config["run"]["max_step_retries"] = 0
    cli.replies["a.txt"] = ["no\n", "ok\n"]
    cli.run_crew("run", "--step", 1, exit_code=1)
    cli.run_crew("retry", "--step", 1)
    assert cli.read_statuses() == {"1": "DONE", "2": "PENDING", "3": "PENDING"}


def test_retry_reruns_step_named_by_final_check(cli):
    lint = "python3 -c \"t = open('b.txt').read(); print('b.txt:1: untidy'); exit('messy' in t)\""
    cli.write_plan(make_step(1, "a.txt"), make_step(2, "b.txt"), final_checks=[lint])
    cli.replies["b.txt"] = ["ok but messy\n", "ok\n"]
    cli.run_crew("run", exit_code=1)
    cli.run_crew("retry")
    assert cli.count_executor_calls() == {"a.txt": 1, "b.txt": 2}
    assert "b.txt:1: untidy" in cli.intern.calls[-1].prompt
