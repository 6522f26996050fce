import json

import pytest

from tests.support.cli_harness import get_target, make_step
from tests.support.polling import wait_until


@pytest.fixture(autouse=True)
def disable_retries(cli):
    cli.config["run"]["max_step_retries"] = 0


def write_notes(cli, names):
    for name in names:
        cli.write_file(f"notes/{name}.md", f"about {name}\n")


def make_note_step(**fields):
    return make_step(1, "out/{{stem}}.txt", for_each="notes/*.md", context_files=["{{item}}"], **fields)


def read_report(cli):
    return cli.read_file(".crew/run_report.md").replace("\\", "")


def test_invalid_items_fail_alone_and_are_grouped_by_cause(cli):
    write_notes(cli, ["good", "wrong1", "wrong2"])
    cli.write_file("notes/latin.md", b"caf\xe9\n")
    cli.write_file("notes/huge.md", "x" * 500_000)
    cli.replies = {"out/wrong1.txt": ["no\n"], "out/wrong2.txt": ["no\n"]}
    cli.write_plan(make_note_step())
    cli.run_crew("run", "--no-audit", exit_code=1)
    assert [key for key, status in cli.read_statuses().items() if status != "FAILED"] == ["1:notes/good.md"]
    assert cli.read_file("out/good.txt") == "ok\n"
    assert "2 steps failed from one cause: `grep -q ok 'out/{{stem}}.txt'` exited 1" in read_report(cli)
    assert "Concerns 1:notes/wrong1.md, 1:notes/wrong2.md." in read_report(cli)
    assert "notes/latin.md is not UTF-8" in read_report(cli)
    assert "notes/huge.md has 500,000 bytes" in read_report(cli)


def test_first_five_failures_with_same_cause_stop_run(cli):
    write_notes(cli, range(200))
    cli.replies = {f"out/{n}.txt": ["no\n"] for n in range(200)}
    cli.config["intern"]["slots"] = cli.config["manager"]["slots"] = 1
    cli.config["checks"] = {"parallel": 1}
    cli.write_plan(make_note_step())
    assert "all failed from one cause: `grep -q ok 'out/{{stem}}.txt'` exited 1" in cli.run_crew(
        "run", "--no-audit", exit_code=1
    )
    assert 5 <= len(cli.count_executor_calls()) < 20


def test_rerun_processes_changed_items_and_reports_edits_and_orphans(cli):
    write_notes(cli, ["same", "changed", "edited", "gone"])
    cli.write_plan(make_note_step(), make_step(2, "all.txt", context_files=["out/*.txt"]))
    cli.replies["out/gone.txt"] = ["ok, soon an orphan\n"]
    cli.run_crew("run", "--no-audit")
    assert "soon an orphan" in cli.intern.calls[-1].prompt

    cli.intern.calls.clear()
    cli.write_file("notes/changed.md", "anew\n")
    cli.write_file("notes/edited.md", "anew\n")
    cli.write_file("out/edited.txt", "my own words\n")
    (cli.workspace / "notes/gone.md").unlink()
    cli.run_crew("run", "--no-audit")
    assert list(map(get_target, cli.intern.calls)) == ["out/changed.txt", "all.txt"]
    assert "my own words" in cli.intern.calls[-1].prompt
    assert "soon an orphan" not in cli.intern.calls[-1].prompt
    assert "left alone\n\nConcerns out/edited.txt." in read_report(cli)
    assert "left out of later steps\n\nConcerns out/gone.txt." in read_report(cli)
    assert cli.has_path("out/gone.txt")


def test_split_document_yields_one_row_per_part(cli):
    lines = [f"Paragraph {n:03} says little." for n in range(100)]
    cli.write_file("book.md", "\n\n".join(lines))
    cli.write_file("schema.json", '{"type": "object"}')
    cli.config["run"]["context_char_budget"] = 1200
    cli.intern.reply = lambda call: json.dumps({"read": [line for line in lines if line in call.prompt]})
    command = ("--each", "*.md", "--split", "--schema", "schema.json", "--collect", "all.jsonl", "--no-audit")
    cli.run_crew("map", "List the paragraphs.", *command)
    rows = [json.loads(line) for line in cli.read_file("all.jsonl").splitlines()]
    assert [row["source"] for row in rows] == ["book.md"] * 3
    assert [line for row in rows for line in row["read"]] == lines
    assert "4 unchanged" in cli.run_crew("map", "List the paragraphs.", *command)


def test_audit_covers_sampled_and_retried_items(cli):
    write_notes(cli, range(8))
    cli.write_plan(make_note_step(audit=0.25))
    cli.run_crew("run")
    audited = set(map(get_target, cli.manager.calls))
    assert len(audited) == 2
    assert [outcome["review"] for outcome in cli.read_state()["steps"].values()].count("unaudited") == 6

    retried = min(cli.count_executor_calls().keys() - audited)
    cli.replies[retried] = ["", "no\n", "ok again\n"]
    cli.config["run"]["max_step_retries"] = 1
    cli.write_file(retried.replace("out/", "notes/").replace(".txt", ".md"), "anew\n")
    cli.run_crew("run")
    assert list(map(get_target, cli.manager.calls[2:])) == [retried]


def test_baseline_checks_run_for_three_items(cli):
    write_notes(cli, range(4))
    cli.write_plan(make_step(1, "{{item}}", "test -s {{item}}", for_each="notes/*.md"))
    cli.run_before_reply(cli.intern, lambda _: wait_until(lambda: len(cli.read_events("tree_checked")) == 3))
    cli.run_crew("run", "--no-audit")
    prefix = "Concerns 1:notes/"
    assert f"Checks passed before the change, so they do not prove it\n\n{prefix}" in read_report(cli)
    assert len(cli.read_state()["tree_checks"]) == 3


def test_generated_tests_must_fail_without_the_code(cli):
    code = cli.write_file("calc.py", "def double(n):\n    return 2 * n\n").read_text()
    cli.config["run"]["max_step_retries"] = 1
    valid_test = "import calc\n\nassert calc.double(2) == 4\n"
    cli.replies["test_calc.py"] = ["import calc\n\nassert calc.double\n", valid_test]
    fields = {"for_each": "*.py", "context_files": ["{{item}}"], "must_fail_without": "{{item}}"}
    cli.write_plan(make_step(1, "test_{{name}}", "python3 test_{{name}}", **fields))
    cli.run_crew("run", "--no-audit")
    assert "still pass when every function of calc.py raises" in cli.intern.calls[1].prompt
    assert (cli.read_file("test_calc.py"), cli.read_file("calc.py")) == (valid_test, code)


def test_conflicting_items_are_detected_and_retried(cli):
    write_notes(cli, "ab")
    cli.write_file(
        "one_only.py",
        "import glob\n"
        "mine = [path for path in sorted(glob.glob('out/*')) if 'mine' in open(path).read()]\n"
        "raise SystemExit(f'{mine[1]}: taken already' if mine[1:] else 0)\n",
    )
    cli.replies = {"out/a.txt": ["mine\n"], "out/b.txt": ["mine\n", "yours\n"]}
    cli.write_plan(make_note_step(check="python3 one_only.py"))
    # Neither item is applied until both have been checked.
    cli.run_before_reply(cli.manager, lambda _: wait_until(lambda: len(cli.manager.calls) >= 2))
    assert "Steps that passed apart fail together" in cli.run_crew("run", exit_code=1)
    assert cli.read_file("out/b.txt") == "mine\n"
    cli.run_crew("retry")
    assert "out/b.txt: taken already" in cli.intern.calls[-1].prompt
    assert cli.count_executor_calls() == {"out/a.txt": 1, "out/b.txt": 2}


def test_stale_output_of_skipped_item_is_excluded(cli):
    write_notes(cli, "ab")
    cli.replies = {"out/a.txt": ["ok, outdated\n", "no\n"], "out/b.txt": ["ok, current\n"]}
    cli.write_plan(make_note_step(), make_step(2, "all.txt", context_files=["out/*.txt"]))
    cli.run_crew("run", "--no-audit")
    cli.write_file("notes/a.md", "changed\n")
    cli.run_crew("run", "--no-audit", exit_code=1)
    cli.run_crew("skip", "--failed")
    assert "left out of later steps: out/a.txt" in cli.run_crew("run", "--resume", "--no-audit")
    assert "ok, current" in cli.intern.calls[-1].prompt
    assert "outdated" not in cli.intern.calls[-1].prompt
