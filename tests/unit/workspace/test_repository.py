"""Repository discovery and ignore rules, compared with real git repositories."""

import shutil
import subprocess

import pytest

from crew.workspace.listing import is_ignored, list_files, match_globs
from crew.workspace.repository import find_repository, is_tracked, owns_git_directory, read_head
from tests.support.git_repository import create_repository, run_git, write_files

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return create_repository(tmp_path / "repository", {"packages/app/a.py": ""})


def test_rules_of_parent_directories_and_exclude_files_apply(root, tmp_path):
    write_files(tmp_path, {"home/.config/git/ignore": "*.swp\n"})
    write_files(root, {".gitignore": "node_modules/\n/packages/app/dist\n", ".git/info/exclude": "*.tmp\n"})
    write_files(root, {"packages/.gitignore": "*.log\n!keep.tmp\n"})
    workspace = root / "packages/app"
    names = ["node_modules/x/i.js", "dist/i.js", "b.swp", "b.tmp", "b.log", "keep.tmp", "b.bak"]
    write_files(workspace, dict.fromkeys(names, ""))
    assert list_files(workspace) == ["a.py", "b.bak", "keep.tmp"]
    assert match_globs(workspace, ["dist/*"]) == ["dist/i.js"]
    write_files(tmp_path, {"home/.gitconfig": "[core]\nexcludesFile = ~/mine\n", "home/mine": "*.bak\n"})
    assert list_files(workspace) == ["a.py", "b.swp", "keep.tmp"]


def test_tracked_file_is_not_ignored(root):
    write_files(root, {".gitignore": "build/\n*.py\n", "build/kept": "", "build/output": "", "new.py": ""})
    assert is_ignored(root, "build/")
    run_git(root, "add", "--force", "build/kept")
    assert list_files(root) == [".gitignore", "build/kept", "packages/app/a.py"]
    assert [is_ignored(root, path) for path in ("build/", "build/kept", "build/output")] == [0, 0, 1]
    assert is_tracked(root / "packages", "app/a.py")
    assert not is_tracked(root, "new.py")


def test_linked_worktree_has_shared_excludes_and_own_branch(root, tmp_path):
    worktree = tmp_path / "worktree"
    run_git(root, "worktree", "add", "-b", "feature", str(worktree))
    write_files(root, {".git/info/exclude": "*.tmp\n"})
    write_files(worktree, {"b.tmp": ""})
    repository = find_repository(worktree / "packages")
    assert list_files(worktree) == ["packages/app/a.py"]
    assert (repository.root, repository.common_directory) == (worktree, root / ".git")
    assert owns_git_directory(repository)
    assert read_head(repository) == "refs/heads/feature"
    run_git(worktree, "checkout", "--detach")
    assert read_head(repository) == run_git(worktree, "rev-parse", "HEAD")


def test_submodule_has_only_its_own_rules(root, tmp_path):
    library = create_repository(tmp_path / "library", {"l.py": ""})
    run_git(root, "-c", "protocol.file.allow=always", "submodule", "add", str(library), "lib")
    write_files(root, {".gitignore": "*.log\n", ".git/modules/lib/info/exclude": "*.tmp\n"})
    write_files(root, {"lib/a.log": "", "lib/a.tmp": ""})
    assert match_globs(root, ["lib/*"]) == ["lib/a.log", "lib/l.py"]
    assert owns_git_directory(find_repository(root / "lib"))


def test_workspace_in_ignored_directory_has_its_own_rules(root):
    write_files(root, {".gitignore": "*\n", "notes/a.md": "", "notes/b.log": "", "notes/.gitignore": "*.log"})
    assert list_files(root / "notes") == [".gitignore", "a.md"]


def test_git_file_that_names_another_repository_is_not_its_owner(root, tmp_path):
    write_files(tmp_path, {"clone/.git": f"gitdir: {root}/.git\n"})
    assert not owns_git_directory(find_repository(tmp_path / "clone"))


def test_fsmonitor_of_the_repository_is_not_run(root, tmp_path):
    marker = tmp_path / "marker"
    run_git(root, "config", "core.fsmonitor", f"touch {marker}; false")
    assert is_tracked(root, "packages/app/a.py")
    assert not marker.exists()
    subprocess.run(["git", "ls-files"], cwd=root, capture_output=True)
    assert marker.exists()


def test_rules_apply_without_the_git_program(root, monkeypatch):
    write_files(root, {".git/info/exclude": "*.tmp\n", "packages/app/b.tmp": ""})
    monkeypatch.setenv("PATH", str(root / "absent"))
    assert list_files(root / "packages/app") == ["a.py"]
