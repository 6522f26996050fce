"""Selects the sandbox backend that works on this machine."""

import subprocess
import sys
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from crew.errors import CrewError, ExitCode
from crew.programs import find_program, require_program
from crew.sandbox.copy_policy import can_confine_copy
from crew.sandbox.overlay import can_overlay
from crew.settings.schema import Checks

# Some distributions allow a user namespace but no capabilities in it, so probe a mount namespace too.
_TRY_NAMESPACES = "import ctypes; u = ctypes.CDLL(None).unshare; raise SystemExit(u(1 << 28) or u(1 << 17))"


class Backend(StrEnum):
    OVERLAY = "overlay"
    COPY = "copy"
    NONE = "none"


def select_backend(checks: Checks, *, install: bool = False) -> Backend:
    """Return the first backend that works. With `install`, install bubblewrap if it is missing and usable."""
    if not checks.sandbox:
        return Backend.NONE
    if install and sys.platform == "linux" and not find_program("bwrap") and _can_unshare_namespaces():
        with suppress(CrewError):
            require_program("bwrap")
    if find_overlay_program(Path(__file__).resolve().parent):
        return Backend.OVERLAY
    require_confined_copy()
    return Backend.COPY


def find_overlay_program(directory: Path) -> Path | None:
    """Return the path of bubblewrap if it can mount an overlay on `directory`."""
    bwrap = find_program("bwrap")
    return bwrap if bwrap and can_overlay(bwrap, directory) else None


def require_confined_copy() -> None:
    if can_confine_copy():
        return
    raise CrewError(
        "Checks run code that a model wrote, and nothing here can confine it: "
        "neither a bubblewrap overlay (user namespaces), nor Landlock, nor sandbox-exec.",
        "Allow user namespaces, or use Linux 5.13 or later with Landlock on. "
        "To run checks unconfined, set checks.sandbox = false in your own config.",
        ExitCode.MISCONFIGURED,
    )


def _can_unshare_namespaces() -> bool:
    probe = [sys.executable, "-I", "-S", "-c", _TRY_NAMESPACES]
    return subprocess.run(probe, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
