"""`.crew/run_state.json`: a run's current state, derived from its events."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from crew.atomic import write_atomically
from crew.errors import CrewError
from crew.workflow import events
from crew.workflow.outcome import Outcome, RunResult, Status
from crew.workspace.state_directory import ensure_state_directory

STATE_FILE = "run_state.json"


@dataclass(slots=True)
class Usage:
    model: str
    paid: bool
    calls: int = 0
    faults: int = 0
    prompt_tokens: int = 0
    reply_tokens: int = 0
    seconds: float = 0
    cost: float = 0


def _migrate_notices(fields: dict[str, Any]) -> list[str]:
    return [text for text in fields.get("notices", ()) if events.Notice(text=text).is_persistent]


class Snapshot(BaseModel):
    model_config = ConfigDict(defer_build=True)

    version: Literal[1] = 1
    run_id: str
    task: str
    plan_sha: str
    plan_file: str
    branch: str = ""  # the git branch on which it started; empty outside a repository
    fresh: bool = False  # receipts of other runs do not count
    engines: tuple[str, ...] = ()  # from --engines; empty for all
    is_continued: bool = False  # by a resume or a retry
    undone: bool = False
    ending: RunResult | None = None
    resumed_at: float = 0  # start time of the latest execution
    seconds: float = 0  # total duration of the finished executions
    last_event: str = ""
    log_bytes: int = 0  # the log's size at `last_event`
    notices: list[str] = []
    persistent_notices: list[str] = Field(default_factory=_migrate_notices)  # those that a resume keeps
    skill_proposal: str = ""
    orphans: list[str] = []  # outputs whose item no longer exists
    usage: dict[str, Usage] = {}
    tree_checks: dict[str, Outcome] = {}
    steps: dict[str, Outcome]

    def apply_event(self, event: events.Event) -> None:
        self.last_event = event.seq or self.last_event
        match event:
            case events.StepStarted() if event.step in self.steps:
                self.steps[event.step] = replace(self.steps[event.step], status=Status.RUNNING)
            case events.StepsEnded():
                self.steps.update(event.outcomes)
            case events.TreeChecked():
                self.tree_checks[event.key] = event.outcome
            case events.ModelCalled() if event.role != "planner":
                self._record_usage(event)
            case events.Notice() if event.text not in self.notices:
                self.notices.append(event.text)
                if event.is_persistent:
                    self.persistent_notices.append(event.text)
            case events.RunEnded():
                self.ending = event.ending
                self.seconds += event.at - self.resumed_at
                self.reset_running_steps()

    def reset_running_steps(self) -> None:
        self._reset_status(Status.RUNNING)

    def reset_blocked_steps(self) -> None:
        """Reset BLOCKED steps to PENDING. The next execution recomputes which are blocked."""
        self._reset_status(Status.BLOCKED)

    def _reset_status(self, status: Status) -> None:
        for key, outcome in self.steps.items():
            if outcome.status is status:
                self.steps[key] = replace(outcome, status=Status.PENDING)

    def build_pending_steps(self) -> dict[str, Outcome]:
        return {key: Outcome(title=outcome.title) for key, outcome in self.steps.items()}

    def _record_usage(self, call: events.ModelCalled) -> None:
        usage = self.usage.setdefault(call.engine, Usage(call.model, call.paid))
        usage.calls += 1
        usage.faults += bool(call.fault)
        usage.prompt_tokens += call.prompt_tokens
        usage.reply_tokens += call.reply_tokens
        usage.seconds += call.seconds
        usage.cost += call.cost

    def count_statuses(self) -> Counter[Status]:
        return Counter(outcome.status for outcome in self.steps.values())

    def count_tokens(self, *, paid: bool) -> int:
        usages = (usage for usage in self.usage.values() if usage.paid == paid)
        return sum(usage.prompt_tokens + usage.reply_tokens for usage in usages)

    def save_state(self, workspace: Path) -> None:
        text = self.model_dump_json().encode()
        write_atomically(ensure_state_directory(workspace) / STATE_FILE, text, durable=True)


def read_snapshot(file: Path) -> Snapshot | None:
    try:
        return Snapshot.model_validate_json(file.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError as error:
        cause = f"{file} is damaged, or was not written by this version of LocalCrew."
        raise CrewError(cause, "Start a new run with `crew run`; it reuses valid receipts.") from error
