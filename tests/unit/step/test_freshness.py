import shutil

import pytest

from crew.plan.step import Step
from crew.step.changes import build_changes
from crew.step.freshness import verify_inputs
from crew.step.gather import gather_inputs
from crew.step.models import StepError
from crew.workspace.branch import read_branch
from crew.workspace.files import compute_sha256
from crew.workspace.models import Change
from crew.workspace.transaction import ConflictError, apply_changes
from tests.support.git_repository import create_repository, run_git, write_files

STEP = Step("1", 1, "", "", targets=("out.txt", "kept.txt"), checks=(), context_globs=("docs/*",))
FILES = dict.fromkeys(("out.txt", "kept.txt", "docs/a.md", "tool.txt"), "old\n")


@pytest.fixture
def attempt(tmp_path):
    write_files(tmp_path, FILES)
    inputs = gather_inputs(STEP, tmp_path, char_budget=100, skills=())
    return inputs, build_changes(STEP, inputs, {"out.txt": "new\n", "kept.txt": "old\n"}, tmp_path)


def verify_attempt(workspace, attempt):
    verify_inputs(workspace, "run", STEP, *attempt, shas={"tool.txt": compute_sha256(b"old\n")}, stale=())


@pytest.mark.parametrize("path", ["docs/a.md", "docs/new.md", "kept.txt", "tool.txt"])
def test_changed_input_is_a_conflict(tmp_path, attempt, path):
    verify_attempt(tmp_path, attempt)
    write_files(tmp_path, {path: "edited\n"})
    with pytest.raises(ConflictError, match=path):
        verify_attempt(tmp_path, attempt)


@pytest.mark.parametrize("path", ["out.txt", "kept.txt"])
def test_vanished_target_fails(tmp_path, attempt, path):
    (tmp_path / path).unlink()
    with pytest.raises(StepError, match=f"{path} was moved or deleted"):
        verify_attempt(tmp_path, attempt)


def test_writes_of_same_run_conflict_only_after_external_edit(tmp_path, attempt):
    for before, after in ((b"old\n", b"second\n"), (b"second\n", b"third\n")):
        apply_changes(tmp_path, "run", "2", [Change("tool.txt", compute_sha256(before), after)])
    verify_attempt(tmp_path, attempt)
    write_files(tmp_path, {"tool.txt": "edited\n"})
    apply_changes(tmp_path, "run", "3", [Change("tool.txt", compute_sha256(b"edited\n"), b"fourth\n")])
    with pytest.raises(ConflictError):
        verify_attempt(tmp_path, attempt)


def test_applied_step_is_not_restarted_when_its_stage_is_repeated(tmp_path, attempt):
    apply_changes(tmp_path, "run", "1", attempt[1])
    write_files(tmp_path, {"docs/a.md": "edited\n"})
    verify_attempt(tmp_path, attempt)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_detached_head_changes_with_a_checkout_and_not_with_a_commit(tmp_path):
    create_repository(tmp_path, FILES)
    run_git(tmp_path, "commit", "--allow-empty", "-m", "second")
    run_git(tmp_path, "checkout", "--detach")
    detached = read_branch(tmp_path)
    run_git(tmp_path, "commit", "--allow-empty", "-m", "third")
    assert read_branch(tmp_path) == detached
    run_git(tmp_path, "checkout", "HEAD~2")
    assert read_branch(tmp_path) != detached
