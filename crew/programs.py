"""Finds the external programs that LocalCrew runs, and installs a missing one."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from crew.errors import CrewError, ExitCode
from crew.home import ensure_home_directory, get_crew_home
from crew.processes import build_module_command


@dataclass(frozen=True, slots=True)
class Program:
    package: str  # conda-forge's name for it
    min_version: tuple[int, int] | None = None

    @property
    def spec(self) -> str:
        return self.package + (">={}.{}".format(*self.min_version) if self.min_version else "")


PROGRAMS = {
    "redis-server": Program("redis-server", (7, 0)),
    "bwrap": Program("bubblewrap", (0, 11)),
    "ollama": Program("ollama"),
}


def get_install_prefix(name: str) -> Path:
    return get_crew_home() / "programs" / name


def get_install_marker(name: str) -> Path:
    """Return the path of the file that is written last, so that an interrupted install is ignored."""
    return get_install_prefix(name) / ".complete"


def find_program(name: str) -> Path | None:
    """Return the program on PATH if it has the minimum version, or else the installed copy."""
    min_version = PROGRAMS[name].min_version
    path = shutil.which(name)
    if path and (min_version is None or _read_version(path) >= min_version):
        return Path(path).absolute()
    return get_install_prefix(name) / "bin" / name if get_install_marker(name).exists() else None


def require_program(name: str) -> Path:
    """Return the path of the program `name`, and install it first if it is missing."""
    if path := find_program(name):
        return path
    # The installer's progress goes to our stderr; its stdout carries only the reason for a failure.
    installer = subprocess.run(
        build_module_command("workers.install", name),
        cwd=ensure_home_directory(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )
    if path := find_program(name):
        return path
    reason = installer.stdout.strip() or f"the installer exited with status {installer.returncode}"
    cause = f"{name} is required, and could not be installed from conda-forge: {reason}"
    remediation = f"Check the network and the free disk space, or put {PROGRAMS[name].spec} on PATH yourself."
    raise CrewError(cause, remediation, ExitCode.MISCONFIGURED)


@cache
def _read_version(program: str) -> tuple[int, int]:
    try:
        output = subprocess.run(
            [program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=10
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return (0, 0)
    match = re.search(rb"(\d+)\.(\d+)", output)
    return (int(match[1]), int(match[2])) if match else (0, 0)
