"""The settings and options stored with a run, so that a later edit of the config does not affect it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from crew.settings.schema import Engine, Settings
from crew.step.models import Skill
from crew.workflow.queues import EMBEDDED_NODE


@dataclass(frozen=True, slots=True)
class RunOptions:
    audit: bool = True
    keep_going: bool = False
    engines: tuple[str, ...] = ()  # the pool; empty for all
    only: frozenset[str] | None = None  # the keys of the steps to run; None for all
    redo: frozenset[str] = frozenset()  # steps to run even if their receipts are valid
    retried: frozenset[str] = frozenset()  # steps that have failed before, and so are always audited
    hints: dict[str, str] = field(default_factory=dict)  # by step key
    escalated: frozenset[str] = frozenset()  # steps that the manager is to execute
    verify_only: bool = False  # check and audit the files as they are, with no executor
    earlier_paid_tokens: int = 0  # spent before this resume or retry


class RunSpec(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    id: str
    workspace: Path
    node: str
    settings: Settings
    options: RunOptions = RunOptions()
    skills: dict[str, Skill] = {}
    own_files: frozenset[str] = frozenset()  # the plan and the configs, which no glob of targets covers
    branch: str = ""  # the git branch on which it started; empty outside a repository

    @cached_property
    def pool(self) -> dict[str, Engine]:
        names = self.options.engines
        return {name: engine for name, engine in self.settings.fleet.items() if name in names or not names}

    @property
    def is_embedded(self) -> bool:
        return self.node == EMBEDDED_NODE
