"""The base class of the overlay and copy sandboxes."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from crew.abort import AbortSignal
from crew.sandbox.hints import find_sandbox_hint
from crew.sandbox.layout import Layout
from crew.sandbox.process import Launch, OutputFilter, run_launcher
from crew.workspace.secrets.discovery import get_masker

MIN_SECRET_CHARS = 8  # masking a value such as `true` would garble the output


@dataclass(frozen=True, slots=True)
class CommandResult:
    exit_code: int | None  # None after a timeout; 127 if the program could not be started
    output: str
    seconds: float
    sandbox_hint: str = ""


class Sandbox(ABC):
    """The workspace with one attempt applied. Its commands run sequentially."""

    variables: dict[str, str]  # the environment of its commands
    written_root: Path  # the host directory with the attempt's files and those that commands wrote
    private_directory: Path  # a host directory outside the workspace that commands can write
    private_mount: Path  # the path of `private_directory` for commands

    def __init__(self, layout: Layout, *, is_copy: bool) -> None:
        self._layout, self._is_copy = layout, is_copy
        passed = [(layout.variables.get(name, ""), name) for name in layout.checks.env]
        secrets = [(value, name) for value, name in passed if len(value) >= MIN_SECRET_CHARS]
        self._secrets = sorted(secrets, key=lambda secret: -len(secret[0]))  # one may contain another

    def run(
        self,
        argv: Sequence[str],
        *,
        timeout: float,
        abort: AbortSignal,
        variables: Mapping[str, str] | None = None,
        output_filter: OutputFilter | None = None,
    ) -> CommandResult:
        """`variables` override `self.variables`. `output_filter` gets the output before it is truncated."""
        started = time.monotonic()
        launch = self._build_launch(argv, {**self.variables, **(variables or {})})
        code, output = self._normalise_result(*run_launcher(launch, timeout, abort, output_filter))
        for value, name in self._secrets:  # the output goes to Redis, the log and the model
            output = output.replace(value, f"${name}")
        output = get_masker(self._layout.workspace).mask_output(output)
        home = self.private_mount / "home"
        hint = "" if code == 0 else find_sandbox_hint(argv, output, self._layout, home, is_copy=self._is_copy)
        return CommandResult(code, output, time.monotonic() - started, hint)

    @abstractmethod
    def _build_launch(self, argv: Sequence[str], variables: Mapping[str, str]) -> Launch: ...

    @abstractmethod
    def _normalise_result(self, code: int | None, output: str) -> tuple[int | None, str]: ...


def read_sandbox_file(root: Path, path: str | Path, max_bytes: int) -> bytes | None:
    """Return None unless `path` resolves to a regular file in `root` of at most `max_bytes`."""
    file = Path(os.path.realpath(root / path))
    try:
        is_readable = file.is_relative_to(root) and file.is_file() and file.stat().st_size <= max_bytes
        return file.read_bytes() if is_readable else None
    except OSError:
        return None
