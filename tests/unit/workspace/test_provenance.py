import json
import shutil
import subprocess

import pytest

from crew.context import WorkspaceContext
from crew.home import get_crew_home, get_user_config
from crew.workspace.files import compute_sha256
from crew.workspace.models import Change
from crew.workspace.provenance import quarantine_foreign_records
from crew.workspace.transaction import apply_changes
from crew.workspace.undo import get_latest_changes, undo_latest_run
from tests.support.git_repository import run_git

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


def record_run(workspace, run_id, path="a.txt"):
    workspace.mkdir(exist_ok=True)
    (workspace / path).write_text("old\n")
    apply_changes(workspace, run_id, "1", [Change(path, compute_sha256(b"old\n"), b"new\n")])
    return workspace


def commit_records(workspace):
    for arguments in (["init"], ["add", "-f", "."], ["commit", "-m", "records"]):
        run_git(workspace, *arguments)


def get_undo_run_id(workspace):
    changes = get_latest_changes(WorkspaceContext(workspace).workspace)
    return changes and changes.run_id


@pytest.fixture
def clone(tmp_path):
    origin = record_run(tmp_path / "origin", "9-foreign")
    (origin / ".crew/receipts").symlink_to(tmp_path)
    commit_records(origin)
    run_git(tmp_path, "clone", "origin", "clone")
    return tmp_path / "clone"


@needs_git
@pytest.mark.parametrize("mode", [0o755, 0o700])
def test_clone_supplies_no_history_under_any_umask(clone, mode):
    (clone / ".crew").chmod(mode)
    assert get_undo_run_id(clone) is None
    assert not (clone / ".crew/receipts").is_symlink()
    assert (clone / ".crew").stat().st_mode & 0o777 == 0o700
    assert list(clone.glob(".crew/untrusted-*/backup/9-foreign/journal.jsonl"))


@needs_git
def test_local_record_at_a_tracked_path_is_kept_until_git_restores_its_own(clone):
    WorkspaceContext(clone)
    record_run(clone, "1-local", "b.txt")
    run_git(clone, "add", "b.txt")
    assert get_undo_run_id(clone) == "1-local"
    assert (clone / ".crew/last_landing").read_text() == "1-local"
    run_git(clone, "checkout", ".")
    assert get_undo_run_id(clone) == "1-local"
    assert not (clone / ".crew/last_landing").exists()


@needs_git
def test_checkout_adds_no_history_to_a_local_directory(tmp_path):
    commit_records(record_run(tmp_path / "origin", "9-foreign"))
    local = record_run(tmp_path / "local", "1-local", "b.txt")
    run_git(local, "init")
    WorkspaceContext(local)
    run_git(local, "commit", "--allow-empty", "-m", "empty")
    run_git(local, "fetch", tmp_path / "origin")
    run_git(local, "checkout", "FETCH_HEAD")
    assert (local / ".crew/backup/9-foreign").exists()
    assert get_undo_run_id(local) == "1-local"


def test_download_supplies_no_history_even_with_a_copied_marker(tmp_path):
    origin = record_run(tmp_path / "origin", "9-foreign")
    WorkspaceContext(origin)
    download = shutil.copytree(origin, tmp_path / "download")
    (download / ".crew").chmod(0o755)
    assert get_undo_run_id(download) is None


@pytest.mark.parametrize("has_marker", [False, True])
def test_history_survives_a_move_to_another_file_system(tmp_path, has_marker):
    workspace = record_run(tmp_path / "before", "1-local")
    if has_marker:
        WorkspaceContext(workspace)
    moved = shutil.copytree(workspace, tmp_path / "after")
    undo_latest_run(WorkspaceContext(moved).workspace)
    assert (moved / "a.txt").read_text() == "old\n"


def test_ledger_identifies_local_runs_in_a_directory_with_a_foreign_mode(tmp_path):
    get_user_config().write_text('[run]\nledger = "ledger.jsonl"\n')
    record_run(record_run(tmp_path, "9-foreign"), "1-local", "b.txt")
    (tmp_path / ".crew").chmod(0o775)
    line = {"run": "1-local", "outcome": "completed", "steps": []}
    line |= dict.fromkeys(("ts", "workspace", "task", "plan_sha"), "")
    (get_crew_home() / "ledger.jsonl").write_text(json.dumps(line) + "\n")
    assert get_undo_run_id(tmp_path) == "1-local"


@needs_git
def test_unchanged_index_starts_no_process(clone, monkeypatch):
    WorkspaceContext(clone)
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: pytest.fail("git was started"))
    quarantine_foreign_records(clone, tuple)
