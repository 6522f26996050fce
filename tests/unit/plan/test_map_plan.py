import json

import pytest

from crew.context import WorkspaceContext
from crew.errors import CrewError, ExitCode
from crew.plan.expand import expand_plan
from crew.plan.items import Item
from crew.plan.map_plan import MapRequest, build_map_plan, save_map_plan
from crew.plan.schema import Plan
from crew.runs.map import stage_map_plan
from crew.step.failures import build_check_failure, normalize_cause
from crew.workspace.models import CheckResult


def expand_request(paths, **options):
    request = MapRequest("Do it.", ("**/*",), **{"checks": ("test -s {{item}}",)} | options)
    return expand_plan(Plan.model_validate(build_map_plan(request)), {1: [Item(path, 1) for path in paths]})


@pytest.mark.parametrize(
    ("options", "target"),
    [
        ({}, "docs/a.md"),
        ({"to": "out/"}, "out/docs/a.md"),
        ({"to": "{{dir}}/{{stem}}.rst"}, "docs/a.rst"),
        ({"schema": {}}, "extracted/docs_a.md.json"),
        ({"collect": "all.csv", "to": "out/"}, "out/docs_a.md.json"),
    ],
)
def test_target_follows_options_and_data_never_overwrites_source(options, target):
    assert expand_request(["docs/a.md"], **options)[0].targets == (target,)


@pytest.mark.parametrize(
    "options", [{"checks": ()}, {"collect": "all.xlsx"}, {"split": True}, {"split": True, "to": "./"}]
)
def test_conflicting_options_are_usage_error(options):
    with pytest.raises(CrewError) as raised:
        expand_request([], **options)
    assert raised.value.exit_code is ExitCode.USAGE


@pytest.mark.parametrize("item_glob", [("*.json", "*.csv"), ("./*.json", "./*.csv")])
def test_own_files_are_excluded_only_if_matched(item_glob):
    request = MapRequest("Do it.", item_glob, schema={}, collect="./all[1].csv")
    (step, _) = build_map_plan(request, {"plan.json", "crew.toml"})["steps"]
    assert step["for_each"] == [*item_glob, r"!all\[1\].csv", "!plan.json"]


def test_saved_plan_is_reused_and_never_overwritten(tmp_path):
    first, _ = save_map_plan({"task": "a"}, tmp_path)
    assert save_map_plan({"task": "a"}, tmp_path) == (first, False)
    first.write_text("edited")
    assert save_map_plan({"task": "a"}, tmp_path) == (first.with_name("map-2.json"), True)
    assert first.read_text() == "edited"


@pytest.mark.parametrize(("share", "count", "sampled"), [(0.07, 100, 7), (0.05, 3, 1), (0, 9, 0), (1, 9, 9)])
def test_audit_sample_size_is_rounded_up(share, count, sampled):
    steps = expand_request([f"{n}.md" for n in range(count)], audit=share)
    assert sum(step.is_drawn for step in steps) == sampled


def test_failure_grouping_ignores_item_names_in_message():
    causes = set()
    for step in expand_request(
        ["1.py", "a.py", "q.py", "grep.py", "billing.py"], checks=("grep -q {{stem}} {{item}}",)
    ):
        output = f"Error in test_{step.item}: a name is missing on line 1"
        causes.add(
            normalize_cause(step, build_check_failure(CheckResult(step.checks[0].text, False, 1, output, 0)))
        )
    assert causes == {"`grep -q {{stem}} {{item}}` exited 1: Error in test_…: a name is missing on line …"}


@pytest.mark.parametrize(
    ("context", "excluded"),
    [("./style.md", ["!style.md"]), ("st*.md", ["!style.md"]), ("*.md", []), ("{{stem}}.md", [])],
)
def test_shared_context_file_is_not_an_item(harness, context, excluded):
    harness.write_files("a.md", "style.md")
    request = MapRequest("Do it.", ("*.md",), checks=("test -s {{item}}",), context=(context,))
    with stage_map_plan(WorkspaceContext(harness.root), request, None) as file:
        assert json.loads(file.read_text())["steps"][0]["for_each"] == ["*.md", *excluded]
