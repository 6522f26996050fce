"""The server's start-up options, which no request can override."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, cast

from fastapi import Depends, Request

from crew.context import WorkspaceContext
from crew.runs.agent import Goal
from crew.runs.request import RunRequest


@dataclass(frozen=True, slots=True)
class ServerContext:
    workspace: Path
    config: Path | None
    notify: Callable[[str], None]  # prints a line in the server's terminal
    agent: Goal  # a request supplies only its text
    run_request: RunRequest  # options of the agent's runs

    def load_workspace(self) -> WorkspaceContext:
        """Return a new workspace context, which reloads the settings."""
        return WorkspaceContext(self.workspace, self.config)


async def _get_context(request: Request) -> ServerContext:
    return cast(ServerContext, request.app.state.context)


ContextDependency = Annotated[ServerContext, Depends(_get_context)]
