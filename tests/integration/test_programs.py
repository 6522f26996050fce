import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from crew import programs
from crew.errors import CrewError
from workers.install import build_package_spec


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("name", "version_output", "accepted"),
    [
        ("bwrap", "bubblewrap 0.8.0", False),
        ("bwrap", "bubblewrap 0.11.1", True),
        ("redis-server", "Redis server v=6.2.14 sha=00000000:0 malloc=jemalloc-5.1.0", False),
        ("redis-server", "Redis server v=7.0.15 sha=00000000:0 malloc=jemalloc-5.3.0", True),
        ("redis-server", "", False),
    ],
)
def test_program_on_path_must_meet_min_version(path, name, version_output, accepted):
    program = path / name
    program.write_text(f"#!/bin/sh\necho '{version_output}'\n")
    program.chmod(0o755)
    assert programs.find_program(name) == (program if accepted else None)


def test_concurrent_calls_replace_partial_install_once(path, capfd):
    broken = programs.get_install_prefix("redis-server") / "bin/redis-server"
    broken.parent.mkdir(parents=True)
    broken.write_text("half")
    assert programs.find_program("redis-server") is None
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(programs.require_program, ["redis-server"] * 2)) == [broken, broken]
    assert subprocess.check_output([broken, "--version"]).startswith(b"Redis server")
    assert capfd.readouterr().err.count(" MB)") == 1


def test_failed_install_names_cause_and_remediation(path):
    programs.ensure_home_directory().joinpath("programs").write_text("not a directory")
    with pytest.raises(CrewError, match=r"(?s)File exists.*redis-server>=7\.0") as failure:
        programs.require_program("redis-server")
    assert failure.value.exit_code == 78


def test_cuda_build_requires_gpu():
    assert build_package_spec("ollama", {"__linux"}) == "ollama[build=cpu*]"
    assert build_package_spec("ollama", {"__linux", "__cuda"}) == "ollama[build=cuda*]"
    assert build_package_spec("ollama", {"__osx"}) == "ollama"
