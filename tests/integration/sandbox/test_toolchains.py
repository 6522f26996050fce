"""The user's toolchains work in a sandbox and see the attempt."""

import os
import shutil
import sys
import venv

import pytest


def create_virtualenv(directory):
    venv.create(directory, symlinks=True)
    (packages,) = directory.glob("lib/*/site-packages")
    return packages


def write_script(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(0o755)


@pytest.fixture
def project(harness):
    harness.workspace = harness.root / "my prøject"  # a colon could not be part of PATH
    harness.write_file("src/lib/__init__.py", "X = 1\n")
    harness.set_attempt({"src/lib/__init__.py": "from lib.new import X\n", "src/lib/new.py": "X = 2\n"})
    return harness


def test_pytest_asyncio_sqlite_and_multiprocessing_work(harness):
    test = """
import asyncio, multiprocessing, sqlite3
def test(tmp_path):
    (tmp_path / 'x').write_text('x')
    asyncio.run(asyncio.sleep(0))
    sqlite3.connect('test.db').execute('create table t (a)')
    with multiprocessing.get_context('fork').Pool(1) as pool:
        assert pool.map(abs, [-1]) == [1]
"""
    harness.set_attempt({"test_it.py": test})
    result = harness.run("python3", "-m", "pytest", "-q")
    assert "1 passed" in result.output


@pytest.mark.parametrize("location", ["workspace", "home"])
def test_editable_install_imports_attempt(project, monkeypatch, location):
    directory = getattr(project, location) / ".venv"
    (create_virtualenv(directory) / "lib.pth").write_text(f"{project.workspace / 'src'}\n")
    if location == "home":
        monkeypatch.setenv("PATH", f"{directory / 'bin'}:{os.environ['PATH']}")
    assert project.get_output("import lib, sys; print(lib.X, sys.prefix)") == f"2 {directory}"


def test_editable_finder_imports_attempt(project):
    packages = create_virtualenv(project.workspace / ".venv")
    (packages / "__editable__.lib.pth").write_text("import __editable___lib_finder\n")
    (packages / "__editable___lib_finder.py").write_text(f"""
import importlib.util, sys
MAPPING, NAMESPACES = {{'lib': {str(project.workspace / "src/lib")!r}}}, {{}}
class Finder:
    def find_spec(name, *_):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + '/__init__.py')
sys.meta_path.append(Finder)
""")
    assert project.get_output("import lib; print(lib.X)") == "2"


def test_pythonpath_and_symlinked_workspace_import_attempt(project, monkeypatch):
    alias = project.root / "alias"
    alias.symlink_to(project.workspace)
    project.workspace = alias
    monkeypatch.setenv("PYTHONPATH", str(alias / "src"))
    assert project.get_output("import lib; print(lib.X)") == "2"


def test_editable_install_of_another_project_is_readable_from_an_environment_on_path(project, monkeypatch):
    write_script(project.home / "code/other/other.py", "Y = 3\n")
    (create_virtualenv(project.home / "env") / "other.pth").write_text(f"{project.home / 'code/other'}\n")
    monkeypatch.setenv("PATH", f"{project.home / 'env/bin'}:{os.environ['PATH']}")
    assert project.get_output("import other; print(other.Y)") == "3"


def test_shims_symlinks_and_interpreters_in_home_are_readable(harness, monkeypatch):
    home = harness.home
    write_script(home / ".pyenv/shims/shimmed", f'#!/bin/sh\nexec "{home}/.pyenv/versions/1/bin/shimmed"\n')
    write_script(home / ".pyenv/versions/1/bin/shimmed", "#!/bin/sh\necho shim\n")
    for name in ("linked", "scripted"):
        (create_virtualenv(home / "tools" / name) / "word.py").write_text(f"print({name!r})\n")
    write_script(home / "tools/linked/bin/linked", f"#!{home}/tools/linked/bin/python\nimport word\n")
    write_script(home / ".local/bin/scripted", f"#!{home}/tools/scripted/bin/python\nimport word\n")
    (home / "current").symlink_to("tools/linked")
    (home / ".local/bin/linked").symlink_to("../../current/bin/linked")
    write_script(home / ".rustup/settings.toml", "rust\n")
    monkeypatch.setenv("PATH", f"{home}/.pyenv/shims:{home}/.local/bin:{os.environ['PATH']}")
    result = harness.run("sh", "-c", "shimmed; linked; scripted; cat ~/.rustup/settings.toml")
    assert result.output.split() == ["shim", "linked", "scripted", "rust"]


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
def test_node_finds_dependencies_and_the_attempt_in_a_workspace_package(project):
    project.write_file("node_modules/dep/index.js", "module.exports = 'dep'")
    project.write_file("node_modules/dep/cli.js", "#!/usr/bin/env node\nconsole.log(require('.'))", 0o755)
    project.write_file("packages/own/index.js", "module.exports = 'old'")
    for link, target in {".bin/dep": "../dep/cli.js", "@me/own": "../../packages/own"}.items():
        (project.workspace / "node_modules" / link).parent.mkdir()
        (project.workspace / "node_modules" / link).symlink_to(target)
    project.set_attempt({"packages/own/index.js": "module.exports = 'new'"})
    assert project.run("node", "-p", "require('dep') + require('@me/own')").output == "depnew\n"
    assert project.run("dep").output == "dep\n"
    assert project.run("mkdir", "node_modules/.cache").exit_code == 0
    assert not (project.workspace / "node_modules/.cache").exists()


def test_output_names_workspace_instead_of_copy(project):
    result = project.run(sys.executable, "-c", "import os; print(os.getcwd())")
    assert result.output == f"{project.workspace}\n"
