import json

from crew.plan.expand import expand_plan
from crew.plan.graph import build_graph
from crew.plan.items import Item
from crew.plan.load import parse_plan


def make_step(number, *targets, **fields):
    defaults = {"id": number, "title": "T", "instructions": "Do it.", "acceptance_checks": ["pytest"]}
    return defaults | {"target_files": list(targets)} | fields


def list_dependencies(*planned, items=()):
    """Return the transitive dependencies of each step."""
    plan = parse_plan(json.dumps({"task": "T", "steps": planned}), "plan")
    steps = expand_plan(plan, {1: [Item(path, 1) for path in items]})
    edges = build_graph(steps).waits_for

    def list_ancestors(node):
        return {ancestor for earlier in edges[node] for ancestor in (earlier, *list_ancestors(earlier))}

    return [
        sorted(steps[other].key for other in list_ancestors(node) if other < len(steps))
        for node in range(len(steps))
    ]


def test_target_glob_orders_steps_that_use_its_directory():
    assert list_dependencies(
        make_step(1, "src/a/x.py"),
        make_step(2, "doc.md"),
        make_step(3, "src/**/*.py", tools=["fs"]),
        make_step(4, "lib/*.py", tools=["fs"]),
        make_step(5, "y.md", context_files=["src/b.py"]),
        make_step(6, "**", tools=["fs"]),
    ) == [[], [], ["1"], [], ["1", "3"], ["1", "2", "3", "4", "5"]]


def test_items_are_ordered_only_if_globs_overlap():
    item_step = make_step(1, "{{dir}}/*.py", tools=["fs"], for_each="**/*.py", acceptance_checks=["pytest ."])
    assert list_dependencies(item_step, items=["a/1.py", "b/1.py", "a/2.py"]) == [[], [], ["1:a/1.py"]]


def test_preflight_validates_tools_and_target_globs(harness):
    errors = harness.get_errors(
        make_step(1, "src/*.py", tools=["files"]),
        make_step(2, "src/*.py"),
        make_step(3, ".git/**", tools=["fs"]),
        make_step(4, "a.md", context_files=["src/new.py", "lib/new.py"]),
        make_step(5, "a.json", tools=["fs"], output_schema={}),
        make_step(6, "lib/*.md", tools=["fs"], acceptance_checks=[]),
        make_step(7, tools=["fs"], acceptance_checks=[]),
    )
    for expected in (
        "step 1: tools: unknown namespace 'files'",
        "step 2: target_files: 'src/*.py' is a glob",
        "step 3: target_files: '.git/**' is inside .git",
        "step 4: context file 'lib/new.py'",
        "step 5: tools do not go with output_schema",
        "step 6: has no acceptance_checks",
    ):
        assert expected in errors
    assert "src/new.py" not in errors
    assert "step 7" not in errors
