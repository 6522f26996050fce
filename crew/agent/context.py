"""The state and services that a tool may use during one turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from crew.abort import AbortSignal
from crew.agent.models import Loop
from crew.environment import Environment
from crew.plan.step import Step
from crew.sandbox import CommandResult
from crew.settings.schema import Settings
from crew.step.models import Attempt, Inputs


@dataclass(slots=True)
class ToolContext:
    """Tools modify only `loop` and `inputs`, which the task commits. They never write to the workspace."""

    session_id: str  # uniquely identifies the step and its run
    step: Step
    inputs: Inputs
    loop: Loop
    workspace: Path
    own_files: frozenset[str]
    settings: Settings
    environment: Environment
    abort: AbortSignal
    output_chars: int
    # Both run in a sandbox that has `files` applied.
    run_command: Callable[["ToolContext", Sequence[str]], CommandResult]
    run_checks: Callable[["ToolContext"], Attempt]
    hint: str = ""  # the extra instructions of a retry
    passed_attempt: Attempt | None = None  # set when `finish` passes

    def update_loop(self, **changes: Any) -> None:
        self.loop = replace(self.loop, **changes)

    @property
    def files(self) -> dict[str, str]:
        """The full text of each target, including the step's changes."""
        return self.inputs.original_texts | self.loop.files
