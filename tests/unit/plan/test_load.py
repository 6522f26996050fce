import hashlib
import json

import jsonschema
import pytest

from crew.errors import CrewError
from crew.plan.budget import get_context_budget
from crew.plan.load import load_plan, parse_plan
from crew.plan.schema import Plan
from crew.settings.schema import Role, Settings

STEP = {"id": 1, "title": "Décrire", "rename_files": [{"from": "a", "to": "b"}], "acceptance_checks": ["ls"]}
PLAN = {"$schema": "plan.schema.json", "task": "t", "steps": [STEP]}


def test_bom_and_crlf_change_only_the_hash(tmp_path):
    data = b"\xef\xbb\xbf" + json.dumps(PLAN, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode()
    (tmp_path / "plan.json").write_bytes(data)
    loaded = load_plan(tmp_path / "plan.json")
    assert loaded.plan == parse_plan(json.dumps(PLAN), "p")
    assert loaded.sha256 == hashlib.sha256(data).hexdigest()


def test_plan_round_trips_and_matches_published_schema():
    plan = parse_plan(json.dumps(PLAN), "p")
    assert parse_plan(plan.model_dump_json(), "p").steps == plan.steps
    jsonschema.validate(PLAN, Plan.model_json_schema())


def test_schema_errors_are_reported_together_by_step_id(harness):
    errors = harness.get_errors(
        {"id": 71, "target_file": ["a"], "executor": "boss"},
        {"id": 72, "tools": "fs"},
        {"id": 73, "acceptance_checks": [{"run": "ls", "timeot": 5}], "containing": "("},
        {"id": 74, "depends_on": [71], "acceptance_checks": ["ls | wc"]},
        {"id": 74},
        {"id": "x"},
        finalchecks=[],
    )
    for expected in (
        "did you mean 'final_checks'",
        "step 71: target_file: unknown key 'target_file'; did you mean 'target_files'",
        "step 71: executor",
        "step 72: tools",
        "did you mean 'timeout'",
        "step 73: containing: is not a regular expression",
        "step 74: 2 steps have this id",
        "step 74: check 'ls | wc'",
        "entry 6 of steps: id",
    ):
        assert expected in errors
    assert "depends_on" not in errors


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], "must be an object"),
        ({"task": "t"}, "steps: is required"),
        ({"task": "t", "steps": []}, "must not be empty"),
        ({"task": "t", "steps": [3]}, "entry 1 of steps"),
        ({"task": "t", "steps": [0] * 100_001}, "100,000"),
    ],
)
def test_invalid_document_is_rejected(document, message):
    with pytest.raises(CrewError, match=message):
        parse_plan(json.dumps(document), "plan.json")


def test_budget_comes_from_setting_or_window():
    assert (
        get_context_budget(Settings.model_validate({"run": {"context_char_budget": 9}}), Role.INTERN, 99) == 9
    )
    assert get_context_budget(Settings(), Role.INTERN) == 41_779
    assert get_context_budget(Settings(), Role.MANAGER, 4096) == 5_222


def test_paid_window_sets_budget_only_without_local_engine():
    engines = {"cloud": {"endpoint": "http://cloud/v1/messages", "tier": "paid", "num_ctx": 200_000}}
    assert get_context_budget(Settings(engines=engines), Role.INTERN) == 41_779
    assert get_context_budget(Settings(engines=engines, intern={"enabled": False}), Role.INTERN) == 489_110
