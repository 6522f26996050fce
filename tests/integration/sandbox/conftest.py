import os
import sys
from pathlib import Path

import pytest

from crew.abort import AbortSignal
from crew.environment import capture_environment
from crew.programs import require_program
from crew.sandbox import Backend, open_sandbox, select_backend
from crew.sandbox.copy_policy import can_confine_copy
from crew.settings.schema import Checks, Settings
from crew.workspace.models import Change


class SandboxHarness:
    """A user's home and workspace, with sandboxes of one backend."""

    def __init__(self, root, kind):
        self.root, self.kind = root, kind
        self.home = root / "home"
        self.workspace = root / "my wörk,a:b\\c"
        self.home.mkdir()
        self.workspace.mkdir()
        self.changes = []

    def write_file(self, path, text="", mode=None):
        file = self.workspace / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        if mode:
            file.chmod(mode)
        return file

    def set_attempt(self, files):
        self.changes = [Change(path, None, text and text.encode()) for path, text in files.items()]

    def open_sandbox(self, **settings):
        checks = Checks(sandbox=self.kind != "none", **settings)
        return open_sandbox(
            self.workspace, self.changes, checks, capture_environment(Settings(checks=checks))
        )

    def run(self, *argv, timeout=60, **settings):
        with self.open_sandbox(**settings) as sandbox:
            return sandbox.run(argv, timeout=timeout, abort=AbortSignal())

    def run_python(self, code, **settings):
        return self.run("python3", "-c", code, **settings)

    def get_output(self, code, **settings):
        result = self.run_python(code, **settings)
        assert result.exit_code == 0, result.output
        return result.output.strip()

    def is_denied(self, statement, **settings):
        guarded = f"import os, socket\ntry:\n    {statement}\nexcept OSError:\n    print('refused')"
        return self.get_output(guarded, **settings) == "refused"


@pytest.fixture(scope="session")
def bwrap_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CREW_HOME", str(tmp_path_factory.mktemp("programs")))
        if select_backend(Checks(), install=True) is not Backend.OVERLAY:
            pytest.skip("no overlay can be mounted here")
        return require_program("bwrap").parent


def make_harness(request, root, monkeypatch):
    path = [str(Path(sys.executable).parent), os.environ["PATH"]]
    if request.param == "overlay":
        path.append(str(request.getfixturevalue("bwrap_directory")))
    else:
        monkeypatch.setattr("crew.sandbox.find_overlay_program", lambda directory: None)
    if request.param == "copy" and not can_confine_copy():
        pytest.skip("neither Landlock nor sandbox-exec is here")
    harness = SandboxHarness(root, request.param)
    monkeypatch.setenv("HOME", str(harness.home))
    monkeypatch.setenv("PATH", os.pathsep.join(path))
    with harness.open_sandbox() as sandbox:
        assert type(sandbox).__name__ == ("OverlaySandbox" if request.param == "overlay" else "CopySandbox")
    return harness


@pytest.fixture(params=["overlay", "copy", "none"])
def harness(request, tmp_path, monkeypatch):
    return make_harness(request, tmp_path, monkeypatch)


@pytest.fixture(params=["overlay", "copy"])
def confined(request, tmp_path, monkeypatch):
    return make_harness(request, tmp_path, monkeypatch)
