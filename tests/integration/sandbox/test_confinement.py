"""The limits of a check's access. Every target is a file or a server that the test created."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from crew.errors import CrewError
from crew.home import ensure_home_directory
from crew.sandbox import Backend, backends, select_backend
from crew.sandbox.copy_policy import can_confine_copy
from crew.settings.schema import Checks


@pytest.fixture
def toolchain(confined, monkeypatch):
    """A directory that is readable for checks because it is on PATH."""
    prefix = Path(tempfile.mkdtemp()).resolve()  # short enough for a socket's path
    (prefix / "bin").mkdir()
    (prefix / "lib").mkdir()
    (prefix / "lib/data").write_text("mine")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{prefix / 'bin'}")
    yield prefix
    shutil.rmtree(prefix)


def test_readable_files_are_immutable(confined, toolchain):
    file = toolchain / "lib/data"
    before = file.stat()
    name = repr(str(file))
    assert confined.get_output(f"print(open({name}).read())") == "mine"
    for change in (
        f"open({name}, 'w')",
        f"os.unlink({name})",
        f"os.truncate({name}, 0)",
        f"os.open({name}, os.O_RDONLY | os.O_TRUNC)",
        f"os.chmod({name}, 0)",
        f"os.fchmod(os.open({name}, os.O_RDONLY), 0)",
        f"os.symlink({name}, 'link'); os.chmod('link', 0)",
        f"os.utime({name}, (0, 0))",
        f"os.link({name}, 'hard')",
    ):
        assert confined.is_denied(change), change
    assert file.stat().st_ctime_ns == before.st_ctime_ns


def test_check_can_change_attributes_of_own_files(confined):
    confined.write_file("dir/a", "x")
    os.symlink("/usr", confined.workspace / "dir/link")
    code = """
import os, shutil, tempfile
copy = shutil.copytree('dir', tempfile.mkdtemp() + '/copy', symlinks=True)
os.chmod(copy + '/a', 0o700); os.utime(os.open('dir/a', os.O_RDONLY), (5, 5))
print(oct(os.stat(copy + '/a').st_mode & 0o777), os.stat('dir/a').st_mtime)
"""
    assert confined.get_output(code) == "0o700 5.0"


def test_real_workspace_is_inaccessible(confined):
    real = confined.write_file("a", "old")
    confined.set_attempt({"a": "new"})
    assert "old" not in confined.run("cat", str(real)).output
    confined.run_python(f"open({str(real)!r}, 'w').write('bad')")
    assert real.read_text() == "old"


def test_secrets_are_unreadable(confined, monkeypatch):
    secrets = [
        confined.home / name for name in (".ssh/id", ".aws/credentials", ".local/share/keyrings/a", "notes")
    ]
    secrets += [ensure_home_directory("shells") / "run.json", confined.workspace / ".crew/run_log.jsonl"]
    for secret in secrets:
        secret.parent.mkdir(parents=True, exist_ok=True)
        secret.write_text("made-up secret")
    for name in ("bin", "lib", ".local/bin", ".local/lib"):
        (confined.home / name).mkdir()
    monkeypatch.setenv(
        "PATH", f"{os.environ['PATH']}:{confined.home}:{confined.home}/bin:{confined.home}/.local/bin"
    )
    cat_result = confined.run("cat", *map(str, secrets), ".crew/run_log.jsonl")
    assert cat_result.exit_code == 1
    assert "made-up" not in cat_result.output


def test_secrets_in_readable_directory_are_unreadable(confined, toolchain, monkeypatch):
    monkeypatch.setenv("CREW_HOME", str(toolchain / "lib/crew"))
    secret = ensure_home_directory("shells") / "run.json"
    secret.write_text("made-up secret")
    assert confined.is_denied(f"open({str(secret)!r})")
    assert not confined.is_denied(f"open({str(toolchain / 'lib/data')!r})")


def test_workspace_in_readable_directory_hides_originals(confined, toolchain):
    confined.workspace = toolchain / "project"
    old, log = confined.write_file("a", "old"), confined.write_file(".crew/log", "old")
    confined.set_attempt({"a": "new"})
    assert "old" not in confined.run("cat", str(old), str(log)).output


def test_only_allowlisted_variables_are_passed(harness, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "made-up")
    code = "import os; print(os.environ['DATABASE_URL'])"
    assert "To pass DATABASE_URL, add it to checks.env" in harness.run_python(code).sandbox_hint
    assert harness.get_output(code, env=("DATABASE_URL",)) == "made-up"


def test_worker_variables_are_unreadable(confined):
    with subprocess.Popen(
        ["cat"], stdin=subprocess.PIPE, env={"KEY": "made-up", "PATH": os.defpath}
    ) as other:
        assert "made-up" not in confined.run("cat", f"/proc/{other.pid}/environ").output


def test_network_requires_setting(confined):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()!r}, 5)"
        refused = confined.run_python(connect)
        assert refused.exit_code == 1
        assert "checks.network" in refused.sandbox_hint
        assert confined.run_python(connect, network=True).exit_code == 0


def test_overlay_has_private_loopback(confined):
    code = (
        "import socket; s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(s.getsockname())"
    )
    result = confined.run_python(code)
    assert result.exit_code == 0 if confined.kind == "overlay" else "checks.network" in result.sandbox_hint


@pytest.mark.parametrize("network", [False, True])
def test_socket_in_crew_home_is_unreachable(confined, toolchain, monkeypatch, network):
    monkeypatch.setenv("CREW_HOME", str(toolchain / "crew"))
    stream, datagram = str(ensure_home_directory() / "redis.sock"), str(ensure_home_directory() / "log.sock")
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as log:
        server.bind(stream)
        server.listen()
        log.bind(datagram)
        assert confined.is_denied(f"socket.socket(socket.AF_UNIX).connect({stream!r})", network=network)
        pair = "socket.socketpair(type=socket.SOCK_DGRAM)[0]"
        assert confined.is_denied(f"{pair}.sendto(b'x', {datagram!r})", network=network)


def test_denied_write_names_setting(confined, toolchain):
    assert "checks.writable" in confined.run("touch", str(toolchain / "lib/new")).sandbox_hint
    assert confined.run("false").sandbox_hint == ""


def test_missing_backend_is_an_error_unless_sandbox_is_disabled(monkeypatch):
    monkeypatch.setattr(backends, "find_overlay_program", lambda directory: None)
    monkeypatch.setattr(backends, "can_confine_copy", lambda: False)
    with pytest.raises(CrewError, match=r"checks\.sandbox = false") as refusal:
        select_backend(Checks())
    assert refusal.value.exit_code == 78
    assert select_backend(Checks(sandbox=False)) is Backend.NONE


def test_denied_namespaces_select_copy_without_installing():
    deny = ["unshare", "-Ur", "sh", "-c", 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"', "sh"]
    if not (shutil.which("unshare") and can_confine_copy()) or subprocess.run([*deny, "true"]).returncode:
        pytest.skip("namespaces cannot be denied to one process tree here")
    code = (
        "from crew.settings.schema import Checks; from crew.sandbox import select_backend;"
        "print(select_backend(Checks(), install=True))"
    )
    assert subprocess.check_output([*deny, sys.executable, "-c", code], text=True) == "copy\n"
    assert not (ensure_home_directory() / "programs").exists()
