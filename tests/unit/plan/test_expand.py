import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.errors import CrewError
from crew.plan.expand import build_final_checks, expand_plan
from crew.plan.items import Item
from crew.plan.schema import Plan
from crew.plan.step import Rename
from crew.workspace.globs import compile_glob


def list_items(steps):
    return [step.item for step in steps]


def test_all_placeholders_are_substituted(harness):
    harness.write_files("a.py", "src/b.test.py")
    root, nested = harness.expand_steps(
        {
            "for_each": "**/*.py",
            "title": "{{item}} {{dir}} {{name}} {{stem}} {{slug}} {x} {{other}}",
            "target_files": ["{{dir}}/{{stem}}.md"],
            "rename_files": [{"from": "{{item}}", "to": "old/{{dir}}/{{name}}"}],
            "must_fail_without": "{{item}}",
            "web_queries": [{"query": "about {{stem}}"}],
        }
    )
    assert nested.key == "1:src/b.test.py"
    assert nested.title == "src/b.test.py src b.test.py b.test src_b.test.py {x} {{other}}"
    assert root.title == "a.py . a.py a a.py {x} {{other}}"
    assert (root.targets, root.renames) == (("a.md",), (Rename("a.py", "old/a.py"),))
    assert (root.must_fail_without, root.web_queries[0].query) == ("a.py", "about a")


def test_plain_step_keeps_braces_and_separates_globs(harness):
    context = ["./app/[id].ts", "found/*.json", "!found/x.json"]
    last = {"run": "grep -q 'a b' c", "timeout": 9, "expect": "fail"}
    (step,) = harness.expand_steps(
        {"instructions": "{{name}}", "context_files": context}, final_checks=[last]
    )
    assert (step.key, step.instructions) == ("1", "{{name}}")
    assert (step.context_files, step.context_globs) == (("app/[id].ts",), ("found/*.json", "!found/x.json"))
    (check,) = build_final_checks(harness.plan)
    assert (check.argv, check.timeout, check.expect_fail) == (("grep", "-q", "a b", "c"), 9, True)


@given(st.lists(st.sampled_from([*"a -@'\"*?[]{},;$\\!", "{{stem}}"]), min_size=1, max_size=6).map("".join))
def test_file_name_never_becomes_glob_option_or_two_arguments(name):
    step = {"id": 1, "title": "t", "for_each": "*", "acceptance_checks": ["cat {{item}}"]}
    plan = Plan(task="t", steps=[step | {"context_files": ["{{item}}", "{{name}}/*.md"]}])
    (expanded,) = expand_plan(plan, {1: [Item(name, 1)]})
    (check,) = expanded.checks
    assert check.argv == ("cat", f"./{name}" if name[0] in "-@" else name)
    assert tuple(shlex.split(check.text)) == check.argv
    assert expanded.context_files == check.paths == (name,)
    (glob,) = expanded.context_globs
    assert compile_glob(glob)(f"{name}/x.md")
    assert not compile_glob(glob)("b/x.md")


def test_plan_and_step_outputs_are_not_items(harness):
    harness.write_files("plan.json", "a.json", "found/a.json.json", "found/gone.json", "b.py", "test_b.py")
    assert list_items(
        harness.expand_steps({"for_each": "**/*.json", "target_files": ["found/{{slug}}.json"]})
    ) == ["a.json"]
    assert list_items(harness.expand_steps({"for_each": "*.py", "target_files": ["test_{{name}}"]})) == [
        "b.py"
    ]
    assert list_items(harness.expand_steps({"for_each": "*.py", "target_files": ["{{item}}"]})) == [
        "b.py",
        "test_b.py",
    ]
    assert len(harness.expand_steps({"for_each": "found/*", "target_files": ["found/{{item}}"]})) == 2


def test_containing_handles_editor_encodings(harness):
    harness.write_files("a.py", text="\ufeffimport old\r\n")
    harness.write_files("b.py", text="import older\n")
    assert list_items(harness.expand_steps({"for_each": "*.py", "containing": "^import old$"})) == ["a.py"]


def test_symlinked_file_is_one_item(harness):
    harness.write_files("b.md")
    (harness.root / "a.md").symlink_to("b.md")
    assert list_items(harness.expand_steps({"for_each": "*.md"})) == ["b.md"]


def test_too_many_items_are_rejected(harness, monkeypatch):
    monkeypatch.setattr("crew.plan.items.MAX_STEPS", 2)
    harness.write_files("a", "b")
    with pytest.raises(CrewError, match="expands the plan to 3 steps"):
        harness.expand_steps({}, {"for_each": "*"})


@pytest.mark.parametrize(
    ("target", "second"), [("{{stem}}.out.md", "big.out.part2.md"), ("{{stem}}-{{part}}.md", "big-2.md")]
)
def test_split_document_has_one_output_per_part(harness, target, second):
    harness.write_files("big.md", text="a line of text\n" * 100)
    harness.write_files("small.md")
    step = {"for_each": "*.md", "split": True, "context_files": ["{{item}}"], "target_files": [target]}
    step["acceptance_checks"] = [f"test -s {target}"]
    steps = harness.expand_steps(step)
    assert [part.key for part in steps] == ["1:big.md#1", "1:big.md#2", "1:small.md"]
    assert (steps[1].part, steps[1].targets) == ((2, 2), (second,))
    assert steps[1].checks[0].argv == ("test", "-s", second)
    harness.write_files(*(part.targets[0] for part in steps))
    assert harness.expand_steps(step) == steps
