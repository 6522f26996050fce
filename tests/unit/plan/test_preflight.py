import os

import pytest

from crew.plan.load import MalformedPlanError
from crew.plan.preflight import add_preflight_errors

EACH = {"for_each": "docs/*.md", "context_files": ["{{item}}"], "target_files": ["found/{{slug}}.txt"]}
MOVE = {"target_files": [], "instructions": "", "rename_files": [{"from": "a.txt", "to": "b.txt"}]}


@pytest.fixture(autouse=True)
def files(harness):
    harness.write_files("a.txt", "docs/a.md", "docs/b.md", "plan.json")
    harness.write_files("big.txt", text="x" * 1001)
    harness.write_files("half.txt", text="é\r\n" * 300)
    for name, target in {"out": "..", "alias.json": "plan.json", "hooks": ".git/hooks"}.items():
        (harness.root / name).symlink_to(target)
    (harness.root / "alias.txt").symlink_to("a.txt")


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ({"acceptance_checks": []}, "no acceptance_checks"),
        ({"acceptance_checks": ["rm a.txt"]}, "allowed_check_binaries"),
        ({"acceptance_checks": ["/usr/bin/test x"]}, "allowed_check_binaries"),
        ({"instructions": " "}, "no instructions"),
        ({"target_files": []}, "no target_files"),
        ({"target_files": ["../a"]}, "'..'"),
        ({"target_files": ["/a"]}, "absolute"),
        ({"target_files": ["x/.Git/config"]}, "inside .git"),
        ({"target_files": ["hooks/pre-commit"]}, "inside .git"),
        ({"target_files": ["out/a"]}, "through a link"),
        ({"target_files": ["./plan.json"]}, "the plan or the config"),
        ({"target_files": ["alias.json"]}, "the plan or the config"),
        ({"target_files": ["docs"]}, "is a directory"),
        ({"target_files": ["a.txt/b"]}, "which is a file"),
        ({"target_files": ["*.txt"]}, "is a glob"),
        ({"target_files": ["docs\\a.md"]}, "backslash"),
        ({"target_files": ["{{stem}}.txt"]}, "only a for_each"),
        ({"context_files": ["missing.txt"]}, "does not exist"),
        ({"context_files": ["out/a"]}, "through a link"),
        ({"context_files": ["nothing/*"]}, "matches no file"),
        ({"context_files": ["big.txt"]}, "1,001 characters"),
        ({"context_files": ["*.txt"]}, "the largest file is 'big.txt'"),
        ({"context_files": ["half.txt"], "skills": ["tone"]}, "1,200 characters"),
        ({"depends_on": [7]}, "not the id of any step"),
        ({"depends_on": [2]}, "does not come before"),
        ({"skills": ["tones"]}, "did you mean 'tone'"),
        ({"web_queries": [{"query": "q"}]}, "searxng.endpoint"),
        ({"output_schema": {"type": "thing"}}, "not a JSON Schema"),
        ({"output_schema": {"$ref": "other.json"}}, "never fetched"),
        ({"output_schema": {"type": "array"}, "target_files": ["x", "y"]}, "exactly one target"),
        ({"delete_files": ["missing.txt"]}, "does not exist"),
        ({"delete_files": ["alias.txt"]}, "is a symlink"),
        ({"delete_files": ["a.txt"], "target_files": ["a.txt"]}, "also deleted"),
        ({"rename_files": [{"from": "a.txt", "to": "big.txt"}]}, "is taken"),
        ({"audit": 0.5}, "needs a for_each"),
        (EACH | {"for_each": "docs/*.pdf"}, "docs/*.pdf matches no file"),
        (EACH | {"for_each": "out1*"}, "no file yet"),
        (EACH | {"for_each": "../*"}, "'..'"),
        (EACH | {"split": True, "context_files": ["{{item}}"], "target_files": ["./{{item}}"]}, "in place"),
        (EACH | {"containing": "absent"}, "contains 'absent'"),
        (EACH | {"target_files": ["{{dir}}/all"]}, "both write 'docs/all'"),
        (EACH | {"target_files": ["{{steam}}"]}, "use {{stem}}"),
        (EACH | {"context_files": ["{{item}}", "big.txt"]}, "context_char_budget"),
        (EACH | {"context_files": ["{{stem}}.py"]}, "(and 1 more like it)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_is_reported_once_under_its_step(harness, step, expected):
    _, message = harness.get_errors({}, step).splitlines()
    assert message.startswith("  step 2: ")
    assert expected in message


@pytest.mark.parametrize(
    "steps",
    [
        [{"context_files": ["half.txt"]}],
        [{"context_files": ["big.txt"], "target_files": ["big.txt"]}],
        [{"target_files": ["big.txt"]}, {"context_files": ["big.txt"]}],
        [{"context_files": ["big.txt"], "reduce": True}],
        [{"context_files": ["big.txt"], "collect": "csv", "instructions": "", "acceptance_checks": []}],
        [{"output_schema": {"type": "object"}, "acceptance_checks": []}],
        [EACH, {"context_files": ["found/*.txt"]}],
        [EACH | {"for_each": "*.txt"}],
        [MOVE, {"context_files": ["b.txt"]}],
        [{"target_files": [], "delete_files": ["a.txt"]}, {"target_files": ["a.txt/b"]}],
    ],
)
def test_valid_plan_passes(harness, steps):
    assert harness.get_errors(*steps) == ""


def test_documents_and_invalid_item_names_are_deferred(harness):
    harness.write_files("page.html", "docs/two\nlines.md", os.fsdecode(b"docs/caf\xe9.md"), text="x" * 9000)
    assert harness.get_errors({"context_files": ["page.html"]}, EACH) == ""


def test_file_renamed_by_earlier_step_is_missing(harness):
    assert "renamed by an earlier step" in harness.get_errors(MOVE, {"context_files": ["a.txt"]})


def test_finished_plan_with_renames_can_rerun(harness):
    (harness.root / "a.txt").rename(harness.root / "b.txt")
    steps = [{"context_files": ["a.txt"]}, MOVE, {"context_files": ["b.txt"]}]
    assert "a.txt" in harness.get_errors(*steps)
    assert harness.get_errors(*steps, done=["1", "2"]) == ""


def test_program_must_be_on_check_path(harness):
    run = harness.settings.run.model_copy(update={"allowed_check_binaries": ("test", "not-installed")})
    harness.settings = harness.settings.model_copy(update={"run": run})
    errors = harness.get_errors({}, final_checks=["not-installed", "test a > b"])
    assert "final_checks: program 'not-installed' is not on PATH" in errors
    assert "final_checks: check 'test a > b'" in errors


def test_error_list_is_capped_and_escaped(harness):
    errors = harness.get_errors(*[EACH | {"for_each": "\u009b2J*"}] * 100)
    assert errors.endswith("... and 40 more")
    assert "\u009b" not in errors


@pytest.mark.parametrize(("first", "is_validated"), [({"skill": []}, True), ({"target_files": "a"}, False)])
def test_unknown_key_does_not_hide_preflight_errors(harness, first, is_validated):
    with pytest.raises(MalformedPlanError) as raised:
        harness.expand_steps(first, {"context_files": ["out1", "missing.txt"]})
    error = add_preflight_errors(
        raised.value, harness.root, harness.settings, skills={}, search_path=os.defpath, own_files=[]
    )
    assert "step 1: " in error.cause
    assert ("step 2: context file 'missing.txt'" in error.cause) is is_validated
    assert "out1" not in error.cause
