"""Package managers find the dependencies that the user fetched, and never the user's credentials."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from crew.environment import RELOCATION_VARIABLES
from tests.support.git_repository import create_repository, write_files

CANARY = "made-up-canary"
USER_CONFIGS = {
    ".cargo/config.toml": f'[registries.a]\nindex = "https://u:{CANARY}@index.invalid"\ntoken = "{CANARY}"\n',
    ".cargo/credentials.toml": f'token = "{CANARY}"',
    ".config/uv/uv.toml": f'[[index]]\nurl = "https://{CANARY}@uv.invalid"\n',
    ".config/pypoetry/auth.toml": f'password = "{CANARY}"',
    ".config/pypoetry/config.toml": f'virtualenvs.in-project = true\npypi-token.a = "{CANARY}"\n',
    ".config/go/env": f"GOPROXY=https://u:{CANARY}@go.invalid\nGOFLAGS=-trimpath\n",
    ".npmrc": f"_authToken={CANARY}",
    ".yarnrc.yml": f"nodeLinker: pnpm\nnpmAuthToken: {CANARY}\n",
    ".m2/settings.xml": f'<settings xmlns="urn:x"><servers><server><password>{CANARY}</password></server>'
    "</servers><mirrors><mirror><id>corporate</id></mirror></mirrors></settings>",
    "node/etc/npmrc": f"//npm.invalid/:_authToken={CANARY}\n",
}


@pytest.fixture
def project(confined, monkeypatch):
    for name in (*RELOCATION_VARIABLES, "VIRTUAL_ENV", "CONDA_PREFIX", "GOPATH", "GOMODCACHE"):
        monkeypatch.delenv(name, raising=False)
    confined.workspace = confined.home / "project"
    confined.workspace.mkdir()
    return confined


def run_outside(project, *argv):
    if not shutil.which(argv[0]):
        pytest.skip(f"needs {argv[0]}")
    return subprocess.check_output(argv, cwd=project.workspace, text=True).strip()


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's config paths")
def test_configs_keep_their_settings_and_omit_their_credentials(project, monkeypatch):
    write_files(project.home, USER_CONFIGS | {"node/bin/x": "", "node/lib/x": ""})
    monkeypatch.setenv("CARGO_HOME", str(project.home / ".cargo"))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{project.home}/node/bin")
    script = f'for name in "$@"; do cat "$HOME/$name" "{project.home}/$name"; done 2> /dev/null'
    output = project.run("sh", "-c", script, "sh", *USER_CONFIGS).output
    assert CANARY not in output
    for expected in ("//index.invalid", "//uv.invalid", "in-project", "-trimpath", "nodeLinker", "corporate"):
        assert expected in output


def test_relocated_cache_is_readable_and_never_modified(project, monkeypatch):
    write_files(project.root, {"xdg/node/corepack/a": "cached", "xdg/uv/a": "cached", "xdg/other": CANARY})
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.root / "xdg"))
    script = "mkdir -p ~/.cache/uv && echo x > ~/.cache/uv/a && cat ~/.cache/node/corepack/a"
    assert project.run("sh", "-c", script).output == "cached"
    assert (project.root / "xdg/uv/a").read_text() == "cached"
    assert CANARY not in project.run("cat", str(project.root / "xdg/other")).output


def test_uv_run_imports_the_attempt(project):
    build_system = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
    project.write_file("pyproject.toml", f'[project]\nname = "shop"\nversion = "1"\n{build_system}')
    project.write_file("src/shop/__init__.py")
    run_outside(project, "uv", "sync", "--offline", "--python", sys.executable)
    project.set_attempt({"src/shop/__init__.py": "print('new')"})
    assert project.run("uv", "run", "-q", "python", "-c", "import shop").output == "new\n"


def test_poetry_run_finds_the_virtualenv(project):
    project.write_file("pyproject.toml", "[tool.poetry]\npackage-mode = false\n")
    code = "import site; print(site.getsitepackages()[0])"
    packages = run_outside(project, "poetry", "run", "python", "-c", code).splitlines()[-1]
    Path(packages, "dependency.py").write_text("print('found')")
    assert project.run("poetry", "run", "python", "-c", "import dependency").output == "found\n"


def test_go_finds_a_downloaded_module(project, monkeypatch):
    proxy = project.root / "proxy"
    write_files(proxy, {"example.test/dep/@v/v1.0.0.mod": "module example.test/dep\n"})
    with zipfile.ZipFile(proxy / "example.test/dep/@v/v1.0.0.zip", "w") as archive:
        archive.writestr("example.test/dep@v1.0.0/dep.go", "package dep\nconst Name = 1\n")
    project.write_file("go.mod", "module app\ngo 1.18\nrequire example.test/dep v1.0.0\n")
    project.write_file("app.go", 'package app\nimport _ "example.test/dep"\n')
    for name, value in {"GOPROXY": proxy.as_uri(), "GOSUMDB": "off", "GOFLAGS": "-modcacherw"}.items():
        monkeypatch.setenv(name, value)
    run_outside(project, "go", "mod", "tidy")
    project.set_attempt({"app.go": 'package app\nimport "example.test/dep"\nconst Name = dep.Name\n'})
    result = project.run("go", "build", "./...")
    assert result.exit_code == 0, result.output


def test_cargo_finds_a_fetched_crate(project, monkeypatch):
    if not shutil.which("git"):
        pytest.skip("needs git")
    if (cargo := shutil.which("cargo")) and (rustup_home := Path(cargo).parents[2] / ".rustup").is_dir():
        monkeypatch.setenv("RUSTUP_HOME", str(rustup_home))
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'.format
    crate = create_repository(
        project.root / "dep", {"Cargo.toml": manifest("dep"), "src/lib.rs": "pub struct A;"}
    )
    project.write_file("Cargo.toml", f'{manifest("app")}[dependencies]\ndep.git = "{crate.as_uri()}"\n')
    project.write_file("src/lib.rs")
    run_outside(project, "cargo", "fetch")
    project.set_attempt({"src/lib.rs": "pub use dep::A;"})
    result = project.run("cargo", "check")
    assert result.exit_code == 0, result.output
