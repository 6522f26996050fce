"""A sandbox is the workspace with one attempt applied. Checks run in it, and their writes are discarded."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from crew.environment import Environment
from crew.sandbox.backends import Backend, find_overlay_program, require_confined_copy, select_backend
from crew.sandbox.base import CommandResult, Sandbox
from crew.sandbox.copy_sandbox import open_copy
from crew.sandbox.layout import build_layout, resolve_writable_paths
from crew.sandbox.overlay import open_overlay
from crew.settings.schema import Checks
from crew.workspace.models import Change

__all__ = ["Backend", "CommandResult", "Sandbox", "open_sandbox", "resolve_writable_paths", "select_backend"]


def open_sandbox(
    workspace: Path, changes: Sequence[Change], checks: Checks, user_env: Environment
) -> AbstractContextManager[Sandbox]:
    layout = build_layout(workspace, changes, checks, user_env)
    if checks.sandbox:
        if bwrap := find_overlay_program(layout.policy.project_root):
            return open_overlay(bwrap, layout)
        require_confined_copy()
    return open_copy(layout)
