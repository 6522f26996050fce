"""A check sees the repository around the workspace, and a repository cannot widen the sandbox."""

import os
import shutil
import sys
import venv

import pytest

from crew.errors import CrewError
from tests.support.git_repository import create_repository, run_git, write_files

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")
CANARY = "made-up-canary"


@pytest.fixture
def root(confined):
    root = create_repository(confined.home / "code", {"root.cfg": "root", "packages/app/a": "old"})
    confined.workspace = root / "packages/app"
    confined.set_attempt({"a": "new"})
    return root


@pytest.fixture
def private_directory(confined):
    """Looks like a toolchain prefix and a git directory, so that only its origin keeps it unreadable."""
    write_files(confined.home / "Documents", dict.fromkeys(("diary", "HEAD", "bin/tool", "lib/x"), CANARY))
    confined.workspace = confined.root / "clone"
    confined.workspace.mkdir()
    return confined.home / "Documents"


def test_root_files_and_environments_are_visible_with_the_attempt(confined, root):
    write_files(root, {".venv/bin/one": "#!/bin/sh\necho 1", "node_modules/.bin/two": "#!/bin/sh\necho 2"})
    write_files(root, {".crew/log": CANARY})
    for program in (".venv/bin/one", "node_modules/.bin/two"):
        (root / program).chmod(0o755)
    result = confined.run("sh", "-c", "one; two; cat ../../root.cfg ../app/a; git diff --name-only")
    assert result.output.split() == ["1", "2", "rootnewpackages/app/a"]
    assert CANARY not in confined.run("cat", "../../.crew/log", str(root / ".crew/log")).output


def test_state_directory_of_another_workspace_is_hidden(confined, root):
    write_files(root, {"packages/lib/.crew/log": CANARY, "packages/app/sub/.crew/log": CANARY})
    write_files(root, {"packages/lib/source": "visible"})
    output = confined.run("cat", "../lib/source", "../lib/.crew/log", "sub/.crew/log").output
    assert "visible" in output
    assert CANARY not in output


def test_writes_outside_the_workspace_are_discarded(confined, root):
    script = (
        f"echo x > ../../root.cfg && echo x > ../new; echo x > {root}/root.cfg; git commit -am x; cat ../new"
    )
    assert confined.run("sh", "-c", script).output.endswith("x\n")
    assert run_git(root, "status", "--porcelain") == ""
    assert confined.run("cat", "../../root.cfg").output == "root"


def test_workspace_inside_a_cache_directory_is_complete(confined, root):
    write_files(root, {"packages/CACHEDIR.TAG": "", "packages/app/b": "b"})
    assert confined.run("cat", "a", "b").output == "newb"


def test_git_works_in_a_linked_worktree(confined, root):
    run_git(root, "worktree", "add", str(confined.home / "worktree"))
    confined.workspace = confined.home / "worktree/packages/app"
    assert confined.run("git", "show", "HEAD:root.cfg").output == "root"
    assert confined.run("cat", str(root / "root.cfg")).exit_code == 1


def test_credentials_in_the_git_config_are_redacted(confined, root):
    run_git(root, "remote", "add", "origin", f"https://user:{CANARY}@example.invalid/r")
    run_git(root, "config", "http.extraheader", f"Authorization: {CANARY}")
    assert confined.run("git", "remote", "get-url", "origin").output == "https://example.invalid/r\n"
    assert CANARY not in confined.run("cat", "../../.git/config", str(root / ".git/config")).output


def test_repository_at_the_home_directory_is_not_exposed(confined):
    create_repository(confined.home, {"diary": CANARY, "project/a": "a"})
    confined.workspace = confined.home / "project"
    result = confined.run("sh", "-c", f"cat a ../diary {confined.home}/diary; git show HEAD:diary")
    assert result.output.startswith("a")
    assert CANARY not in result.output


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (".venv/bin/tool", "-> {}"),
        (".venv/bin/python", "-> {}/bin/tool"),
        (".venv/bin", "-> {}/bin"),
        (".venv", "-> {}"),
        ("node_modules/.bin", "-> {}"),
        ("node_modules/.bin/tool", "#!{}/diary\n"),
        ("src", "-> {}"),
        (".git", "-> {}"),
        (".git", "gitdir: {}\n"),
        (".venv/pyvenv.cfg", "home = {}/bin\n"),
        (".venv/lib/python3.11/site-packages/a.pth", "{}\n"),
        (".venv/lib/python3.11/site-packages/__editable___a_finder.py", "MAPPING = {{'a': '{}'}}\n"),
    ],
)
def test_workspace_file_does_not_widen_the_sandbox(confined, private_directory, monkeypatch, path, text):
    if text.startswith("-> "):
        (confined.workspace / path).parent.mkdir(parents=True, exist_ok=True)
        (confined.workspace / path).symlink_to(text[3:].format(private_directory))
    else:
        confined.write_file(path, text.format(private_directory), 0o755)
    if path != ".venv":
        (confined.workspace / ".venv/bin").mkdir(parents=True, exist_ok=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(confined.workspace / ".venv"))
    monkeypatch.setenv("PYTHONPATH", str(confined.workspace / "src"))
    result = confined.run("cat", str(private_directory / "diary"), str(private_directory / "bin/tool"))
    assert result.exit_code == 1
    assert CANARY not in result.output


def test_symlink_does_not_redirect_a_writable_directory(confined):
    write_files(confined.workspace, {".gitignore": "*\n", "data/mine": ""})
    (confined.workspace / "target").symlink_to("data")
    with pytest.raises(CrewError, match="symlink"):
        confined.open_sandbox(writable=("target",))


def test_base_interpreter_of_the_workspace_virtualenv_need_not_be_on_path(confined, root, monkeypatch):
    venv.create(root / ".venv", symlinks=True)
    monkeypatch.setenv("PATH", os.path.dirname(shutil.which("bwrap") or "/bin/sh"))
    assert confined.get_output("import sys; print(sys.base_prefix)") == sys.base_prefix


def test_editable_install_outside_the_repository_needs_checks_readable(confined, root):
    write_files(confined.home, {"library/other.py": "print(3)"})
    venv.create(root / ".venv", symlinks=True)
    write_files(next(root.glob(".venv/lib/*/site-packages")), {"other.pth": f"{confined.home}/library\n"})
    assert "checks.readable" in confined.run_python("import other").sandbox_hint
    assert confined.get_output("import other", readable=("~/library",)) == "3"
    assert confined.run("cat", "../../../library/other.py", readable=("../../../library",)).exit_code == 0
