"""The user changes the workspace while a run is in progress."""

import shutil

import pytest

from tests.support.cli_harness import get_target, make_step
from tests.support.git_repository import create_repository, run_git


def run_during_first_call(cli, target, action):
    pending = [action]

    def run_once(call):
        if get_target(call) == target and pending:
            pending.pop()()

    cli.run_before_reply(cli.intern, run_once)


def test_changed_context_restarts_the_step_before_its_audit(cli):
    cli.write_file("in.txt", "total 10\n")
    cli.write_plan(make_step(1, "out.txt", context_files=["in.txt"]))
    cli.replies["out.txt"] = ["ok 10\n", "ok 99\n"]
    run_during_first_call(cli, "out.txt", lambda: cli.write_file("in.txt", "total 99\n"))
    cli.run_crew("run")
    assert (cli.read_file("out.txt"), len(cli.manager.calls)) == ("ok 99\n", 1)


def test_in_place_items_with_shared_context_use_one_call_each(cli):
    paths = [f"{name}.txt" for name in "abcde"]
    for path in paths:
        cli.write_file(path, "old\n")
        cli.replies[path] = ["old\nok\n"]
    cli.write_plan(make_step(1, "{{item}}", for_each="*.txt", context_files=["*.txt"]))
    cli.run_crew("run")
    assert cli.count_executor_calls() == dict.fromkeys(paths, 1)


def test_deleted_item_and_existing_rename_destination_fail(cli):
    for path in ("items/a.txt", "old.txt"):
        cli.write_file(path, "old\n")
    rename = {"rename_files": [{"from": "old.txt", "to": "new.txt"}]}
    cli.write_plan(
        make_step(1, "first.txt"),
        make_step(2, "{{item}}", for_each="items/*", depends_on=[1]),
        make_step(3, "new.txt", depends_on=[1], **rename),
    )

    def interfere():
        shutil.rmtree(cli.workspace / "items")
        cli.write_file("new.txt", "mine\n")

    run_during_first_call(cli, "first.txt", interfere)
    cli.run_crew("run", "--keep-going", exit_code=1)
    assert cli.read_statuses() == {"1": "DONE", "2:items/a.txt": "FAILED", "3": "FAILED"}
    assert (cli.has_path("items"), cli.read_file("new.txt"), cli.count_executor_calls()) == (
        False,
        "mine\n",
        {"first.txt": 1},
    )


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_branch_switch_parks_the_run_and_a_commit_does_not(cli):
    cli.write_plan(make_step(1, "a.txt"), make_step(2, "b.txt", depends_on=[1]))
    create_repository(cli.workspace, {})
    branch = run_git(cli.workspace, "branch", "--show-current")
    actions = {"a.txt": ("commit", "--allow-empty", "-m", "more"), "b.txt": ("checkout", "-b", "other")}
    cli.run_before_reply(cli.intern, lambda call: run_git(cli.workspace, *actions[get_target(call)]))
    assert f"git checkout {branch}" in cli.run_crew("run", exit_code=78)
    assert f"git checkout {branch}" in cli.run_crew("run", "--resume", exit_code=78)
    assert (cli.has_path("a.txt"), cli.has_path("b.txt")) == (True, False)
    run_git(cli.workspace, "checkout", branch)
    cli.run_crew("run", "--resume")
    assert (cli.read_file("b.txt"), cli.count_executor_calls()["b.txt"]) == ("ok\n", 1)
