from dataclasses import replace

import pytest

from crew.errors import CrewError
from crew.plan.step import Check, Rename, Step
from crew.step.changes import build_changes
from crew.step.gather import gather_inputs
from crew.step.models import Skill
from crew.step.receipts.matcher import ReceiptMatch, ReceiptMatcher, write_receipt
from crew.workspace import receipt_store
from crew.workspace.receipt_store import drop_run
from crew.workspace.transaction import apply_changes
from crew.workspace.undo import undo_latest_run


def make_step(number, *targets, item=None, instructions=None, **overrides):
    key = f"{number}:{item}" if item else str(number)
    return Step(key, number, "Title", instructions or f"Job {number}", targets, (), item=item, **overrides)


def make_items(name, directory="found"):
    return make_step(
        1, f"{directory}/{name}.json", item=f"docs/{name}.md", context_files=(f"docs/{name}.md",)
    )


class ReceiptHarness:
    """Runs plans with a fake model that returns a different reply on each call."""

    def __init__(self, workspace):
        self.workspace, self.runs, self.skills, self.edited = workspace, 0, {}, []

    def write_file(self, path, text):
        (self.workspace / path).parent.mkdir(parents=True, exist_ok=True)
        (self.workspace / path).write_text(text)

    def run(self, *steps, receipt=True):
        self.runs += 1
        run_id, done, self.edited = f"r{self.runs:03}", [], []
        receipts = ReceiptMatcher(self.workspace, steps, self.skills)
        stale = receipts.list_orphans()
        for step in steps:
            if match := receipts.find_match(step, stale):
                self.edited += match.edited
                continue
            skills = tuple(self.skills[name] for name in step.skills)
            self.inputs = gather_inputs(step, self.workspace, char_budget=1000, skills=skills, stale=stale)
            files = dict.fromkeys(step.targets, f"{run_id} {step.key}\n")
            changes = build_changes(step, self.inputs, files, self.workspace)
            apply_changes(self.workspace, run_id, step.key, changes)
            if receipt:
                write_receipt(self.workspace, run_id, step, self.inputs, changes, "audited")
            done.append(step.key)
        return done


@pytest.fixture(params=["kept whole", "compacted at every load"])
def harness(request, tmp_path, monkeypatch):
    if request.param != "kept whole":
        monkeypatch.setattr(receipt_store, "MIN_SUPERSEDED_TO_COMPACT", 1)
    harness = ReceiptHarness(tmp_path)
    for path in ("in", "out", "docs/a.md", "docs/b.md"):
        harness.write_file(path, f"original {path}")
    return harness


BASE_STEP = make_step(1, "out", context_files=("in",))
SUMMARY = make_step(2, "all", context_globs=("**/*.json",))


def test_receipt_matches_step_hash_not_id(harness):
    harness.run(BASE_STEP)
    moved = replace(BASE_STEP, key="7", id=7, depends_on=(3,))
    assert ReceiptMatcher(harness.workspace, [moved], {}).find_match(moved) == ReceiptMatch("audited", "r001")
    assert not ReceiptMatcher(harness.workspace, [moved], {}, only_run="r002").has_receipt(moved)
    assert ReceiptMatcher(harness.workspace, [moved], {}, only_run="r001").has_receipt(moved)
    assert harness.run(replace(BASE_STEP, checks=(Check(("ls",), "ls", 9),))) == ["1"]
    assert harness.run(replace(BASE_STEP, checks=(Check(("ls",), "ls", 9.0),))) == []
    assert harness.run(BASE_STEP) == ["1"]


def test_identical_steps_have_separate_receipts(harness):
    plan = [BASE_STEP, replace(BASE_STEP, key="2", id=2)]
    assert [harness.run(*plan), harness.run(*plan)] == [["1", "2"], []]


def test_changed_skill_is_a_changed_input(harness):
    skilled, done = replace(BASE_STEP, skills=("s",)), []
    for body in ("one", "one", "two"):
        harness.skills = {"s": Skill("s", "", body)}
        done.append(harness.run(skilled))
    assert done == [["1"], [], ["1"]]


def test_only_changed_steps_and_dependents_rerun_even_if_ignored(harness):
    harness.write_file(".gitignore", "*.json\n")
    plan = [make_items("a"), make_items("b"), SUMMARY]
    harness.run(*plan)
    assert [file.path for file in harness.inputs.context] == ["found/a.json", "found/b.json"]
    assert harness.run(*plan) == []
    harness.write_file("docs/b.md", "changed")
    assert harness.run(*plan) == ["1:docs/b.md", "2"]
    harness.write_file("docs/c.md", "new")
    assert harness.run(*plan[:2], make_items("c"), SUMMARY) == ["1:docs/c.md", "2"]


def test_output_of_deleted_item_is_reported_and_excluded(harness):
    harness.run(make_items("b", "elsewhere"))
    harness.run(make_items("a"), make_items("b"), SUMMARY)
    assert ReceiptMatcher(harness.workspace, [make_items("a")], {}).list_orphans() == []
    (harness.workspace / "docs/b.md").unlink()
    renumbered = replace(make_items("a"), id=5, key="5:docs/a.md")
    assert ReceiptMatcher(harness.workspace, [renumbered], {}).list_orphans() == ["found/b.json"]
    assert harness.run(make_items("a"), SUMMARY) == ["2"]
    assert [file.path for file in harness.inputs.context] == ["elsewhere/b.json", "found/a.json"]


def test_surplus_parts_of_shortened_document_are_orphans(harness):
    def make_parts(of):
        whole = make_items("a")
        return [
            replace(whole, key=f"1:a#{n}", part=(n, of), targets=(f"found/a.{n}.json",))
            for n in range(1, of + 1)
        ]

    harness.run(*make_parts(3))
    assert harness.run(*make_parts(3)) == []
    assert ReceiptMatcher(harness.workspace, make_parts(2), {}).list_orphans() == ["found/a.3.json"]


def test_item_deleted_by_its_own_run_leaves_no_orphan(harness):
    harness.run(replace(make_items("b"), deletes=("docs/b.md",)))
    assert ReceiptMatcher(harness.workspace, [make_items("a")], {}).list_orphans() == []


def test_edited_output_is_kept_despite_changed_input_or_later_step(harness):
    harness.run(BASE_STEP)
    harness.write_file("out", "mine")
    harness.write_file("in", "changed")
    assert (harness.run(BASE_STEP), harness.edited) == ([], ["out"])
    assert harness.run(BASE_STEP, make_step(2, "out")) == ["2"]
    assert (harness.run(BASE_STEP, make_step(2, "out")), harness.edited) == ([], ["out"])


@pytest.mark.parametrize("revert", [lambda out: out.unlink(), lambda out: out.write_text("original out")])
def test_missing_or_reverted_output_is_regenerated(harness, revert):
    for text in "abc":
        harness.write_file("in", text)
        harness.run(BASE_STEP)
    revert(harness.workspace / "out")
    assert harness.run(BASE_STEP) == ["1"]


def test_output_applied_without_receipt_is_not_a_user_edit(harness):
    harness.run(BASE_STEP)
    harness.write_file("in", "changed")
    harness.run(BASE_STEP, receipt=False)
    assert harness.run(BASE_STEP) == ["1"]


def test_later_writes_keep_receipts_but_earlier_rewrite_invalidates_them(harness):
    first = replace(BASE_STEP, context_globs=("docs/*",))
    plan = [
        first,
        make_step(2, "out"),
        make_step(3, "out", "docs/c.md", renames=(Rename("docs/a.md", "a.md"),)),
    ]
    harness.run(*plan)
    assert harness.run(*plan) == []
    plan[2] = replace(plan[2], instructions="Reworded")
    assert [harness.run(*plan), harness.run(*plan)] == [["3"], []]
    harness.write_file("in", "changed")
    assert [harness.run(*plan), harness.run(*plan), harness.edited] == [["1", "2", "3"], [], []]


def test_undo_restores_earlier_receipts(harness):
    for text in "abcd":
        harness.write_file("in", text)
        harness.run(BASE_STEP)
    for text, run_id in (("c", "r003"), ("b", "r002"), ("a", "r001")):
        drop_run(harness.workspace, undo_latest_run(harness.workspace).run_id)
        harness.write_file("in", text)
        assert ReceiptMatcher(harness.workspace, [BASE_STEP], {}).find_match(BASE_STEP) == ReceiptMatch(
            "audited", run_id
        )


def test_mostly_obsolete_store_is_compacted(tmp_path):
    (tmp_path / "in").write_text("in")
    inputs = gather_inputs(BASE_STEP, tmp_path, char_budget=9, skills=())
    for n in range(150):
        write_receipt(tmp_path, f"r{n}", replace(BASE_STEP, instructions=str(n % 70)), inputs, [], "audited")
    write_receipt(tmp_path, "last", BASE_STEP, inputs, [], "unaudited")
    assert ReceiptMatcher(tmp_path, [BASE_STEP], {}).find_match(BASE_STEP) == ReceiptMatch(
        "unaudited", "last"
    )
    assert (tmp_path / ".crew/receipts/current.jsonl").read_text().count("\n") == 1


def test_truncated_line_is_ignored_and_newer_format_is_rejected(harness):
    file = harness.workspace / ".crew/receipts/current.jsonl"
    harness.run(BASE_STEP)
    file.write_bytes(file.read_bytes() + file.read_bytes()[:50])
    assert [harness.run(BASE_STEP, make_step(2, "b")), harness.run(BASE_STEP, make_step(2, "b"))] == [
        ["2"],
        [],
    ]
    file.write_text('{"version": 2}\n')
    with pytest.raises(CrewError, match=r"current\.jsonl has format version 2"):
        harness.run(BASE_STEP)
