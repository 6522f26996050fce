import errno
import io
import itertools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from crew.errors import CrewError
from crew.plan.step import Rename, Step
from crew.step.changes import build_changes
from crew.step.gather import gather_inputs
from crew.workspace.files import compute_sha256
from crew.workspace.journal import Journal
from crew.workspace.models import Change
from crew.workspace.paths import PathError
from crew.workspace.state_directory import ensure_state_directory, make_file_name
from crew.workspace.transaction import ConflictError, apply_changes, recover_workspace
from crew.workspace.undo import get_latest_changes, iter_diffs, undo_latest_run

STEP = Step(
    "1:a b",
    1,
    "Everything at once",
    "",
    targets=("a.txt", "new/deep/b.txt"),
    checks=(),
    deletes=("old/dead.txt",),
    renames=(Rename("x.bin", "y.bin"), Rename("y.bin", "x.bin")),
)
REPLY = {"a.txt": "new a\n", "new/deep/b.txt": "b\n"}
TREE_BEFORE = {"a.txt": b"a\n", "old": None, "old/dead.txt": b"dead\n", "x.bin": b"\xff", "y.bin": b"\xfe"}
TREE_AFTER = {
    "a.txt": b"new a\n",
    "new": None,
    "new/deep": None,
    "new/deep/b.txt": b"b\n",
    "x.bin": b"\xfe",
    "y.bin": b"\xff",
}
CALLS = ("open", "replace", "fsync", "unlink", "mkdir", "rmdir", "truncate", "fchmod")


class Killed(BaseException):
    pass


def read_tree(workspace):
    paths = {path.relative_to(workspace).as_posix(): path for path in workspace.rglob("*")}
    return {
        name: path.read_bytes() if path.is_file() else None
        for name, path in paths.items()
        if name.split("/")[0] != ".crew"
    }


def populate_workspace(workspace):
    workspace.mkdir(exist_ok=True)
    for path, data in TREE_BEFORE.items():
        (workspace / path).mkdir() if data is None else (workspace / path).write_bytes(data)
    (workspace / "x.bin").chmod(0o755)
    return gather_inputs(STEP, workspace, char_budget=100, skills=())


def apply_step(workspace, inputs):
    apply_changes(workspace, "r1", STEP.key, build_changes(STEP, inputs, REPLY, workspace))


def apply_texts(workspace, run, step, **texts):
    def make_change(path, text):
        file = workspace / path
        before = compute_sha256(file.read_bytes()) if file.is_file() else None
        return Change(path, before, None if text is None else text.encode())

    apply_changes(workspace, run, step, [make_change(path, text) for path, text in texts.items()])


@contextmanager
def inject_failure(call_index, error):
    """Raise `error` at file system call number `call_index`, and after a kill at every later call too."""
    count, injected_faults = itertools.count(), []

    def wrap_call(call):
        def call_or_fail(*args, **kwargs):
            if next(count) == call_index or (injected_faults and error is Killed):
                injected_faults.append(call)
                raise error
            return call(*args, **kwargs)

        return call_or_fail

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        patch.setattr(os, "fsync", lambda descriptor: None)  # only for speed
        for module, name in [(io, "open"), *((os, name) for name in CALLS)]:
            patch.setattr(module, name, wrap_call(getattr(module, name)))
        yield injected_faults


@pytest.fixture(params=["one file system", "two file systems"])
def mounts(request, monkeypatch):
    replace = os.replace

    def fail_across_devices(source, destination):
        if (".crew" in source.parts) != (".crew" in destination.parts):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        replace(source, destination)

    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    if request.param == "two file systems":
        monkeypatch.setattr(os, "replace", fail_across_devices)


@pytest.mark.parametrize("recovered", [True, False])
def test_kill_at_any_call_is_atomic_and_repeatable(tmp_path, mounts, recovered):
    outcomes = set()
    for at in itertools.count():
        workspace = tmp_path / str(at)
        inputs = populate_workspace(workspace)
        with inject_failure(at, Killed) as injected_faults:
            apply_step(workspace, inputs)
        if recovered:
            recover_workspace(workspace)
            assert read_tree(workspace) in (TREE_BEFORE, TREE_AFTER, {**TREE_AFTER, "old": None}), at
            assert not list(workspace.glob(".crew/drafts/*"))
        outcomes.add(read_tree(workspace) == TREE_BEFORE)
        apply_step(workspace, inputs)
        assert read_tree(workspace) == TREE_AFTER, at
        assert (workspace / "y.bin").stat().st_mode & 0o777 == 0o755
        undo_latest_run(workspace)
        assert read_tree(workspace) == TREE_BEFORE, at
        if not injected_faults:
            break
    assert outcomes == {True, False}


def test_disk_error_at_any_call_keeps_originals(tmp_path, mounts):
    refusals = 0
    for at in itertools.count():
        workspace = tmp_path / str(at)
        changes = build_changes(STEP, populate_workspace(workspace), REPLY, workspace)
        try:
            with inject_failure(at, OSError(errno.ENOSPC, "No space left on device")) as injected_faults:
                apply_changes(workspace, "r1", "1", changes)
        except OSError:
            refusals += 1
            assert read_tree(workspace) == TREE_BEFORE, at
            assert get_latest_changes(workspace) is None
        else:
            assert read_tree(workspace) in (TREE_AFTER, {**TREE_AFTER, "old": None}), at
        if not injected_faults:
            break
    assert refusals > 30


@pytest.mark.parametrize("interrupted", [recover_workspace, undo_latest_run])
def test_interrupted_rollback_or_undo_is_completed_by_next_call(tmp_path, mounts, interrupted):
    for at in itertools.count():
        workspace = tmp_path / str(at)
        inputs = populate_workspace(workspace)
        if interrupted is recover_workspace:
            kill_before_the_delete(workspace, inputs)
        else:
            apply_step(workspace, inputs)
        with inject_failure(at, Killed) as injected_faults:
            interrupted(workspace)
        if interrupted is recover_workspace or get_latest_changes(workspace):
            interrupted(workspace)
        assert read_tree(workspace) == TREE_BEFORE, at
        assert (workspace / "x.bin").stat().st_mode & 0o777 == 0o755
        if not injected_faults:
            break
    assert at > 8


def kill_before_the_delete(workspace, inputs):
    unlink = os.unlink

    def raise_killed(path):
        if path.name == "dead.txt":
            raise Killed
        unlink(path)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(os, "unlink", raise_killed)
        apply_step(workspace, inputs)


def test_rollback_keeps_later_edit_and_backup(tmp_path):
    kill_before_the_delete(tmp_path, populate_workspace(tmp_path))
    (tmp_path / "a.txt").write_bytes(b"mine\n")
    recover_workspace(tmp_path)
    assert read_tree(tmp_path) == {**TREE_BEFORE, "a.txt": b"mine\n"}
    assert [file.read_bytes() for file in tmp_path.glob(".crew/backup/r1/*a.txt")] == [b"a\n"]


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data + data[:40]])
def test_lost_commit_marker_or_torn_line_reverts_nothing(tmp_path, damage):
    apply_step(tmp_path, populate_workspace(tmp_path))
    journal = Journal(tmp_path, "r1").file
    journal.write_bytes(damage(journal.read_bytes()))
    apply_texts(tmp_path, "r1", "2", c="c")
    assert read_tree(tmp_path) == {**TREE_AFTER, "c": b"c"}
    undo_latest_run(tmp_path)
    assert read_tree(tmp_path) == TREE_BEFORE


@pytest.mark.parametrize("path", ["a.txt", "old/dead.txt", "x.bin", "new/deep/b.txt"])
def test_concurrent_change_raises_conflict_and_applies_nothing(tmp_path, path):
    inputs = populate_workspace(tmp_path)
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).write_bytes(b"mine")
    user_tree = read_tree(tmp_path)
    with pytest.raises(ConflictError) as conflict:
        apply_step(tmp_path, inputs)
    assert (conflict.value.paths, read_tree(tmp_path)) == ((path,), user_tree)


def test_edit_during_journal_sync_is_not_overwritten(tmp_path, monkeypatch):
    inputs, original = populate_workspace(tmp_path), Journal.begin_transaction
    monkeypatch.setattr(
        Journal, "begin_transaction", lambda *args: (original(*args), (tmp_path / "a.txt").write_text("mine"))
    )
    with pytest.raises(ConflictError):
        apply_step(tmp_path, inputs)
    assert read_tree(tmp_path) == {**TREE_BEFORE, "a.txt": b"mine"}


def test_one_concurrent_transaction_wins_and_is_idempotent(tmp_path):
    (tmp_path / "a").write_text("a")

    def try_apply(n):
        with suppress(ConflictError):
            apply_changes(tmp_path, "r1", str(n % 4), [Change("a", compute_sha256(b"a"), b"%d" % (n % 4))])
            return n % 4

    with ThreadPoolExecutor(8) as pool:
        winners = [n for n in pool.map(try_apply, range(16)) if n is not None]
    assert winners == [int((tmp_path / "a").read_text())] * 4
    assert len(get_latest_changes(tmp_path).transactions) == 1
    undo_latest_run(tmp_path)
    assert read_tree(tmp_path) == {"a": b"a"}


FULL_DISK = """
import os, sys
from pathlib import Path
from crew.workspace.files import compute_sha256
from crew.workspace.transaction import apply_changes
from crew.workspace.undo import undo_latest_run
from crew.workspace.models import Change

workspace, old, new = Path(sys.argv[1]), b"o" * 9000, b"n" * 9000
for name in "ab":
    (workspace / name).write_bytes(old)
changes = [Change(name, compute_sha256(old), new) for name in "ab"] + [Change("c/d", None, new)]

def fill_disk(leaving):
    (workspace / "filler").write_bytes(b"")
    room = os.statvfs(workspace)
    (workspace / "filler").write_bytes(bytes((room.f_bavail - leaving) * room.f_frsize))

for free in range(40):
    fill_disk(free)
    try:
        apply_changes(workspace, "r1", "1", changes)
        break
    except OSError as error:
        assert error.errno == 28, error
        assert sorted(os.listdir(workspace)) == [".crew", "a", "b", "filler"]
        assert (workspace / "a").read_bytes() == (workspace / "b").read_bytes() == old
assert free > 0 and (workspace / "c/d").read_bytes() == new
fill_disk(0)
undo_latest_run(workspace)
assert (workspace / "a").read_bytes() == old and not (workspace / "c").exists()
"""


def test_full_disk_fails_apply_and_allows_undo(tmp_path):
    def run_on_small_disk(*command):
        script = 'mount -t tmpfs -o size=4m none "$0" && exec "$@"'
        return subprocess.run(
            ["unshare", "-Urm", "sh", "-c", script, tmp_path, *command], capture_output=True
        )

    if not shutil.which("unshare") or run_on_small_disk("true").returncode:
        pytest.skip("a tmpfs cannot be mounted here")
    result = run_on_small_disk(sys.executable, "-c", FULL_DISK, tmp_path)
    assert result.returncode == 0, result.stderr.decode()


def test_symlink_is_written_through_and_never_deleted_through(tmp_path):
    (tmp_path / "real").write_text("old")
    (tmp_path / "link").symlink_to("real")
    apply_texts(tmp_path, "r1", "1", link="new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"
    with pytest.raises(PathError, match="is a symlink"):
        apply_texts(tmp_path, "r1", "2", link=None)


@pytest.mark.parametrize("link", [".crew", ".crew/backup", ".crew/drafts", ".crew/backup/r1", "folder"])
def test_symlink_cannot_redirect_write_outside(tmp_path, link):
    workspace, outside = tmp_path / "workspace", tmp_path / "outside"
    outside.mkdir()
    (workspace / link).parent.mkdir(parents=True)
    (workspace / link).symlink_to(outside)
    with pytest.raises((CrewError, PathError), match="link"):
        apply_changes(workspace, "r1", "1", [Change("folder/a", None, b"a")])
    assert read_tree(outside) == {}


@pytest.mark.parametrize(
    ("version", "path", "name", "message"),
    [
        (1, "../victim", "n", "cannot be restored"),
        (1, ".git/config", "n", "cannot be restored"),
        (1, "a", "../../../a", "not a name"),
        (2, "a", "n", "format version 2"),
    ],
)
def test_foreign_journal_is_not_trusted(tmp_path, version, path, name, message):
    workspace = tmp_path / "workspace"
    (workspace / ".git").mkdir(parents=True)
    (workspace / path).write_text("v")
    entry = {"path": path, "before": None, "after": compute_sha256(b"v"), "name": name}
    line = json.dumps({"version": version, "step": "1", "files": [entry], "folders": []})
    (ensure_state_directory(workspace, "backup", "r1") / "journal.jsonl").write_text(line + "\n")
    with pytest.raises(CrewError, match=message):
        undo_latest_run(workspace)
    assert (workspace / path).read_text() == "v"


def test_undo_reverts_one_run_per_call(tmp_path):
    (tmp_path / "a").write_text("0")
    apply_texts(tmp_path, "r1", "1", a="1")
    apply_texts(tmp_path, "r2", "1", a=None)
    apply_texts(tmp_path, "r2", "2", **{"a/b": "2"})
    apply_texts(tmp_path, "r2", "3", **{"a/b": "3"})
    assert (undo_latest_run(tmp_path).run_id, read_tree(tmp_path)) == ("r2", {"a": b"1"})
    assert (undo_latest_run(tmp_path).run_id, read_tree(tmp_path)) == ("r1", {"a": b"0"})
    with pytest.raises(CrewError, match="nothing to undo"):
        undo_latest_run(tmp_path)


@pytest.mark.parametrize(("spoiled", "message"), [("y.bin", "edited"), (".crew/backup/r1/*y.bin", "damaged")])
def test_undo_verifies_all_files_first(tmp_path, spoiled, message):
    apply_step(tmp_path, populate_workspace(tmp_path))
    next(tmp_path.glob(spoiled)).write_text("other")
    tree_before = read_tree(tmp_path)
    with pytest.raises(CrewError, match=f"{message}.*y.bin"):
        undo_latest_run(tmp_path)
    assert read_tree(tmp_path) == tree_before


def test_undo_keeps_edit_between_steps(tmp_path):
    apply_texts(tmp_path, "r1", "1", a="1")
    (tmp_path / "a").write_text("mine")
    apply_texts(tmp_path, "r1", "2", a="2")
    undo_latest_run(tmp_path)
    assert read_tree(tmp_path) == {"a": b"mine"}


def test_diff_covers_run_or_step_and_reports_later_edit(tmp_path):
    (tmp_path / "a").write_text("0\n")
    apply_texts(tmp_path, "r1", "1:x", a="1\n")
    apply_texts(tmp_path, "r1", "12", a="2\n", b="\0")
    changes = get_latest_changes(tmp_path)
    whole, binary = iter_diffs(tmp_path, changes)
    assert whole == "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-0\n+2\n"
    assert binary.endswith("Binary file b differs\n")
    assert list(iter_diffs(tmp_path, changes, "1")) == [whole.replace("+2", "+1")]
    (tmp_path / "a").write_text("mine\n")
    assert next(iter_diffs(tmp_path, changes)).startswith("# a was edited after the run")


@pytest.mark.parametrize(("name", "count"), [("1", 3), ("1:x", 2), ("1:./x", 2), ("1:x#2", 1), ("2", 0)])
def test_diff_accepts_every_step_selector(tmp_path, name, count):
    apply_texts(tmp_path, "r1", "1:x#1", a="1")
    apply_texts(tmp_path, "r1", "1:x#2", b="1")
    apply_texts(tmp_path, "r1", "1:y", c="1")
    assert len(list(iter_diffs(tmp_path, get_latest_changes(tmp_path), name))) == count


def test_step_keys_map_to_short_unique_names():
    keys = ["1", "1:a/b", "1:a_b", "1:A/b", "..", "1:" + "日" * 900]
    names = {make_file_name(key).lower() for key in keys}
    assert len(names) == len(keys)
    assert all(len(name.encode()) < 100 and "/" not in name and name[0] != "." for name in names)


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="os.setxattr is Linux only")
def test_extended_attributes_survive_rewrite_rename_delete_and_undo(tmp_path):
    inputs = populate_workspace(tmp_path)
    tags = {path: path.encode() for path, data in TREE_BEFORE.items() if data}
    try:
        for path, tag in tags.items():
            os.setxattr(tmp_path / path, "user.tag", tag)
    except OSError:
        pytest.skip("the file system has no extended attributes")
    apply_step(tmp_path, inputs)
    applied_tags = [os.getxattr(tmp_path / path, "user.tag") for path in ("a.txt", "x.bin", "y.bin")]
    assert applied_tags == [b"a.txt", b"y.bin", b"x.bin"]
    undo_latest_run(tmp_path)
    assert {path: os.getxattr(tmp_path / path, "user.tag") for path in tags} == tags
