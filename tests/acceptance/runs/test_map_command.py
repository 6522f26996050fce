import csv
import io
import json

from tests.support.cli_harness import make_step

IN_PLACE = (
    "map",
    "Fill in «{{item}}».",
    "--each",
    "src/*.txt",
    "--check",
    "grep -q ok {{item}}",
    "--no-audit",
)


def write_sources(cli, count):
    paths = [f"src/{n}.txt" for n in range(count)]
    for path in paths:
        cli.write_file(path, "old\n")
    return paths


def test_finished_in_place_edit_remains_done_and_user_plan_is_unchanged(cli):
    paths = write_sources(cli, 2)
    cli.write_file("src/other.txt", "nothing to find\n")
    cli.write_plan(make_step(1, "mine.txt"))
    user_plan = cli.read_file("plan.json")
    cli.run_crew(*IN_PLACE, "--containing", "^old")
    assert [cli.read_file(path) for path in paths] == ["ok\n"] * 2
    assert "2 of 2 steps done (2 unchanged" in cli.run_crew(*IN_PLACE, "--containing", "^old")
    assert cli.count_executor_calls() == dict.fromkeys(paths, 1)
    assert cli.read_file("plan.json") == user_plan


def test_edited_instruction_reruns_only_failed_items(cli):
    paths = write_sources(cli, 3)
    cli.config["run"]["max_step_retries"] = 0
    cli.replies = {"src/1.txt": ["no\n", "ok\n"], "src/2.txt": ["no\n", "no\n", "ok\n"]}
    assert ".crew/map-1.json" in cli.run_crew(*IN_PLACE, exit_code=1)
    cli.write_file(".crew/map-1.json", cli.read_file(".crew/map-1.json").replace("».", "». Say ok."))
    cli.run_crew("retry", "--no-audit", exit_code=1)
    assert "Say ok." in cli.intern.calls[-1].prompt
    cli.run_crew("map", "Fill in «{{item}}». Just ok.", *IN_PLACE[2:], "--retry")
    assert "Just ok." in cli.intern.calls[-1].prompt
    assert cli.count_executor_calls() == dict(zip(paths, (1, 2, 3), strict=True))


def test_sample_shows_diffs_and_estimates_remaining_steps(cli):
    paths = write_sources(cli, 8)
    output = cli.run_crew(*IN_PLACE, "--sample", 2)
    assert output.count("-old\n+ok\n") == 2
    assert "the other 6 steps would take about" in output

    second = cli.run_json(*IN_PLACE, "--sample", 2)
    token_count = second["usage"]["intern"]["prompt_tokens"] + second["usage"]["intern"]["reply_tokens"]
    assert [result["status"] for result in second["sample"]["tried"]] == ["DONE"] * 2
    assert second["sample"]["rest"]["steps"] == 4
    assert abs(second["sample"]["rest"]["tokens"] - 2 * token_count) < token_count / 10

    cli.run_crew("run", "--resume", "--no-audit")
    assert cli.count_executor_calls() == dict.fromkeys(paths, 1)


def test_collect_includes_only_outputs_with_their_sources(cli):
    for name in ("a", "b", "skipped"):
        cli.write_file(f"{name}.json", json.dumps({"raw": name}))
    cli.write_file("out/stranger.json", '{"year": 1}')
    cli.write_file("schema.json", '{"type": "object", "required": ["year"]}')
    cli.intern.reply = lambda call: "{}" if "skipped" in call.prompt else '{"year": 1999}'
    command = ("--each", "*.json", "--schema", "schema.json", "--to", "out/", "--collect", "all.csv")
    cli.run_crew("map", "Find the year.", *command, "--no-audit", exit_code=1)
    cli.run_crew("skip", "--failed")
    cli.run_crew("run", "--resume", "--no-audit")
    rows = list(csv.DictReader(io.StringIO(cli.read_file("all.csv"))))
    assert rows == [{"source": "a.json", "year": "1999"}, {"source": "b.json", "year": "1999"}]


def test_invalid_command_writes_no_plan(cli):
    assert "src/*.txt matches no file" in cli.run_crew(*IN_PLACE, exit_code=1)
    assert not cli.has_path(".crew/map-1.json")
    write_sources(cli, 2)
    assert ".crew/map-1.json" in cli.run_crew(*IN_PLACE, "--dry-run")
    assert not cli.intern.calls
