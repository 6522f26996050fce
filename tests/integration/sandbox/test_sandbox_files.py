"""A sandbox shows the workspace with the attempt applied, and its writes never reach the user's files."""

import copy
import os
import py_compile
from concurrent.futures import ThreadPoolExecutor

import pytest

from crew.abort import AbortSignal
from crew.environment import Environment
from crew.errors import CrewError
from crew.sandbox import mirror, open_sandbox
from crew.settings.schema import Checks
from crew.workspace.models import Change

LISTING = """
from pathlib import Path
print(*sorted(f'{path}={path.read_text()}' for path in Path().rglob('*') if path.is_file()))
"""


def snapshot_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_attempt_overrides_workspace_files(harness):
    for name in ("kept", "edited", "sub/deleted", ".crew/log"):
        harness.write_file(name, "old")
    harness.set_attempt({"edited": "new", "sub/deleted": None, "a/é b": "new", "never/was": None})
    before = snapshot_tree(harness.root)
    assert harness.get_output(LISTING) == "a/é b=new edited=new kept=old"
    assert snapshot_tree(harness.root) == before


def test_modes_are_set_or_preserved(harness):
    harness.write_file("old.sh", "", 0o750)
    harness.changes = [Change("old.sh", None, b"x"), Change("new.sh", None, b"#!/bin/sh\necho ran", 0o755)]
    assert harness.get_output("import os; print(oct(os.stat('old.sh').st_mode & 0o777))") == "0o750"
    assert harness.run("./new.sh").output == "ran\n"


def test_writes_last_only_for_one_sandbox(harness, monkeypatch):
    monkeypatch.setattr(mirror, "_TIMESTAMP_RESOLUTION_NS", -(10**12))
    for name in ("a", "dir/b", "locked/c", "swapped/d"):
        harness.write_file(name, "old")
    outside = harness.root / "outside"
    outside.mkdir()
    harness.set_attempt({"e": "new"})
    before = snapshot_tree(harness.root)
    damage = f"""
import os, shutil
open('a', 'w').write('bad'); open('e', 'w').write('bad'); open(os.environ['TMPDIR'] + '/t', 'w').write('!')
shutil.rmtree('dir'); os.mkdir('dir'); os.chmod('locked', 0)
shutil.rmtree('swapped'); os.symlink({str(outside)!r}, 'swapped')
"""
    with harness.open_sandbox() as sandbox:
        assert sandbox.run(["python3", "-c", damage], timeout=60, abort=AbortSignal()).output == ""
        assert (
            sandbox.run(["sh", "-c", 'cat a e "$TMPDIR/t"; ls dir'], timeout=60, abort=AbortSignal()).output
            == "badbad!"
        )
    assert harness.get_output(LISTING) == "a=old dir/b=old e=new locked/c=old swapped/d=old"
    assert harness.run("sh", "-c", 'ls -A "$TMPDIR"').output == ""
    assert snapshot_tree(harness.root) == before


def test_later_sandbox_reads_workspace_changes(harness, monkeypatch):
    monkeypatch.setattr(mirror, "_TIMESTAMP_RESOLUTION_NS", -(10**12))
    for name in ("edited", "removed", "becomes-directory"):
        harness.write_file(name, "old")
    harness.set_attempt({"tried": "new"})
    harness.run("true")
    harness.changes = []
    harness.write_file("edited", "new")
    (harness.workspace / "removed").unlink()
    (harness.workspace / "becomes-directory").unlink()
    harness.write_file("becomes-directory/x", "new")
    assert harness.get_output(LISTING) == "becomes-directory/x=new edited=new"


def test_concurrent_sandboxes_are_isolated(harness):
    harness.write_file("shared", "old")

    def run_sandbox(number):
        harness_copy = copy.copy(harness)
        harness_copy.set_attempt({"shared": str(number)})
        return harness_copy.run("sh", "-c", "cat shared >> log; sleep 0.1; cat log").output

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(run_sandbox, range(12))) == [str(number) for number in range(12)]


@pytest.mark.parametrize("mode", ["TIMESTAMP", "UNCHECKED_HASH"])
def test_stale_bytecode_is_not_run(harness, mode):
    source = harness.write_file("lib.py", "X = 1\n")
    py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode[mode])
    harness.set_attempt({"lib.py": "X = 2\n"})
    stamp = source.stat().st_mtime
    assert (
        harness.get_output(f"import os; os.utime('lib.py', ({stamp}, {stamp})); import lib; print(lib.X)")
        == "2"
    )


def test_symlinks_resolve_to_attempt(harness):
    harness.write_file("real/a", "old")
    harness.write_file("real/b", "old")
    (harness.workspace / "relative").symlink_to("real")
    (harness.workspace / "absolute").symlink_to(harness.workspace / "real")
    harness.set_attempt({"relative/a": "new"})
    assert harness.run("cat", "real/a", "absolute/a", "relative/b").output == "newnewold"


def test_attempt_in_dependency_directory_is_confined_to_sandbox(harness):
    real = harness.write_file("node_modules/pkg/lib/index.js", "old")
    harness.write_file("node_modules/pkg/other.js", "old")
    harness.set_attempt({"node_modules/pkg/lib/index.js": "new"})
    assert harness.run("cat", "node_modules/pkg/lib/index.js", "node_modules/pkg/other.js").output == "newold"
    assert real.read_text() == "old"


def test_large_files_and_git_data_are_readable(harness, monkeypatch):
    monkeypatch.setattr(mirror, "LARGE_FILE_BYTES", 2)
    files = [harness.write_file("data", "big"), harness.write_file(".git/HEAD", "ref")]
    assert harness.run("cat", "data", ".git/HEAD").output == "bigref"
    harness.run("sh", "-c", "echo > .git/HEAD; true")
    harness.run("sh", "-c", "echo > data; true")
    assert [file.read_text() for file in files] == ["big", "ref"]


def test_workspace_may_contain_crew_home(harness, monkeypatch):
    monkeypatch.setenv("CREW_HOME", str(harness.workspace / "state/crew"))
    harness.write_file("state/crew/secret", "key")
    harness.changes = [Change("state/new", None, b"new")]
    assert harness.get_output(LISTING) == "state/new=new"


def test_workspace_may_be_inside_crew_home(harness, monkeypatch):
    monkeypatch.setenv("CREW_HOME", str(harness.root))
    harness.write_file("a", "old")
    assert harness.get_output(LISTING) == "a=old"


def test_writable_directory_persists_writes(harness):
    harness.write_file(".gitignore", "build/\n")
    script = "echo x >> build/cache/f; echo x > other"
    for _ in range(2):
        assert harness.run("sh", "-c", script, writable=("build/cache",)).exit_code == 0
    assert (harness.workspace / "build/cache/f").read_text() == "x\nx\n"
    assert not (harness.workspace / "other").exists()


def test_attempt_is_not_applied_through_writable_directory(harness):
    harness.write_file(".gitignore", "build/\n")
    real = harness.write_file("build/f", "old")
    harness.set_attempt({"build/f": "new"})
    assert harness.run("cat", "build/f", writable=("build",)).output == "new"
    assert real.read_text() == "old"


@pytest.mark.parametrize("name", ["src", "file", "to-parent", "to-root", "to-src", "to-git"])
def test_writable_directory_must_be_ignored_and_in_workspace(tmp_path, name):
    workspace = tmp_path / "ws"
    (workspace / "src").mkdir(parents=True)
    (workspace / ".gitignore").write_text("to-*\n.git\nfile\n")
    (workspace / "file").touch()
    for link, target in {"to-parent": "..", "to-root": ".", "to-src": "src", "to-git": ".git/hooks"}.items():
        os.symlink(target, workspace / link)
    with pytest.raises(CrewError, match=r"checks\.writable") as refusal:
        open_sandbox(workspace, (), Checks(writable=(name,)), Environment({}))
    assert refusal.value.exit_code == 78
