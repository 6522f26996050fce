"""The workspace and settings that a command operates on."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from crew.errors import CrewError

if TYPE_CHECKING:
    from crew.settings.schema import Settings


class WorkspaceContext:
    """A resolved workspace directory and its lazily loaded settings."""

    def __init__(self, workspace: Path, config: Path | None = None) -> None:
        if not os.path.isdir(directory := os.path.expanduser(workspace)):
            raise CrewError(f"The workspace {workspace} is not a directory.", "Check --workspace.")
        self.workspace = Path(directory).resolve()
        self.config = config
        self.quarantine_foreign_records()

    def quarantine_foreign_records(self) -> None:
        if os.path.isdir(self.workspace / ".crew"):
            from crew.workspace.provenance import quarantine_foreign_records

            quarantine_foreign_records(self.workspace, self._read_local_run_ids)

    def _read_local_run_ids(self) -> set[str]:
        from crew.reports.ledger import read_ledger

        return {line.run for line in read_ledger(self.settings.run.ledger) if line}

    @cached_property
    def settings(self) -> "Settings":
        from crew.settings.load import load_settings

        return load_settings(self.workspace, self.config)

    def resolve_file(self, path: Path) -> Path:
        """Resolve `path` against the current directory or, if it exists only there, the workspace."""
        path = Path(os.path.expanduser(path))
        in_workspace = self.workspace / path
        return in_workspace if not path.exists() and in_workspace.exists() else path.absolute()

    def list_own_files(self, plan_file: Path) -> set[str]:
        """Return the workspace-relative paths of `plan_file` and the configs, which no step may write."""
        files = [plan_file, self.workspace / "crew.toml"]
        files += [self.config, self.config.with_name("config.local.json")] if self.config else []
        inner_paths = [path for path in map(Path.resolve, files) if path.is_relative_to(self.workspace)]
        return {path.relative_to(self.workspace).as_posix() for path in inner_paths}
