from graphlib import TopologicalSorter
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from crew.plan.expand import expand_plan
from crew.plan.graph import build_graph
from crew.plan.items import Item
from crew.plan.schema import Plan
from crew.plan.step import Check, Step
from crew.workspace.globs import compile_glob

FILES = ["a.py", "b.md", "src/a.py", "src/b.md", "src/x/c.py", "srcs/a.py", "t/a.py", "t"]
GLOBS = [("*.py",), ("src/**",), ("**/*.py", "!**/a.py"), ("t/*", "*.md")]


def list_ancestors(steps):
    """Return the transitive dependencies of each step."""
    waits_for = build_graph(steps).waits_for
    closure = {}
    for node in TopologicalSorter(dict(enumerate(waits_for))).static_order():
        closure[node] = set(waits_for[node]).union(*(closure[other] for other in waits_for[node]))
    return [{node for node in closure[index] if node < len(steps)} for index in range(len(steps))]


def has_conflict(reader, writer):
    input_paths = {*reader.context_files, *reader.checks[0].paths, *reader.writes}
    for path in writer.writes:
        required = [glob[0] != "!" for glob in reader.context_globs if compile_glob(glob.lstrip("!"))(path)]
        in_directory = any(not directory or path.startswith(f"{directory}/") for directory in input_paths)
        if path in input_paths or (required and all(required)) or (in_directory and reader.id != writer.id):
            return True
    return False


def sample_optional(choices, blanks):
    return st.sampled_from([*[()] * blanks, *((choice,) for choice in choices)])


# Built once, one draw each: building strategies inside the loop is far slower than the test.
FIELDS = {
    "targets": st.sampled_from([(), *combinations(FILES, 1)] * 3 + [*combinations(FILES, 2)]),
    "context_files": sample_optional(FILES, 4),
    "deletes": sample_optional(FILES, 16),
    "context_globs": st.sampled_from([(), (), (), *GLOBS]),
    "checks": sample_optional([*FILES, "", "src", "src/x"], 6).map(
        lambda paths: (Check(("x",), "x", paths=paths),)
    ),
}
DEPENDENCIES = [sample_optional(range(step_id), 2) for step_id in range(5)]


@st.composite
def draw_steps(draw):
    steps = []
    for step_id in range(draw(st.integers(2, 5))):
        depends_on = draw(DEPENDENCIES[step_id])
        for _ in range(draw(st.integers(1, 3))):
            fields = {name: draw(values) for name, values in FIELDS.items()}
            steps.append(Step("k", step_id, "t", "i", depends_on=depends_on, **fields))
    return steps


@settings(max_examples=200)
@given(draw_steps())
def test_dependencies_match_reference_implementation(steps):
    expected = []
    for later in steps:
        direct = {
            index
            for index, earlier in enumerate(steps[: len(expected)])
            if earlier.id in later.depends_on or has_conflict(earlier, later) or has_conflict(later, earlier)
        }
        expected.append(direct.union(*(expected[index] for index in direct)))
    assert list_ancestors(steps) == expected


def test_items_are_parallel_and_edge_count_is_linear():
    spec = {"title": "t", "for_each": "src/*", "acceptance_checks": ["pytest . src"]}
    plan = Plan(
        task="t",
        steps=[
            spec | {"id": 1, "target_files": ["{{item}}"]},
            spec | {"id": 2, "target_files": ["out/{{name}}"], "context_files": ["src/*"], "depends_on": [1]},
            spec | {"id": 3, "target_files": ["{{item}}"]},
        ],
    )
    items = [Item(f"src/{n}", 1) for n in range(200)]
    steps = expand_plan(plan, dict.fromkeys((1, 2, 3), items))
    assert [len(closure) for closure in list_ancestors(steps)] == [0] * 200 + [200] * 200 + [400] * 200
    assert sum(map(len, build_graph(steps).waits_for)) < 10 * len(steps)
