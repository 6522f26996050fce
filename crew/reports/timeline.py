"""Aggregates a run's events into per-step histories and per-slot calls.

Records hold no long text; their `offset` locates the full event in the log.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from crew.history.event_log import LogReader
from crew.step.models import Gate
from crew.workflow import events
from crew.workflow.outcome import RunResult


class Lane(NamedTuple):
    host: str
    slot: int


@dataclass(frozen=True, slots=True)
class CallRecord:
    step: str
    role: str
    engine: str
    started: float
    ended: float
    prompt_tokens: int
    reply_tokens: int
    failed: bool
    offset: int  # log offset of the ModelCalled event


@dataclass(frozen=True, slots=True)
class AttemptRecord:
    number: int  # restarts in each execution; repeats if an attempt is checked again
    ended: float
    failed_gate: Gate | None
    cause: str
    calls: tuple[CallRecord, ...]
    offset: int  # log offset of the AttemptEnded event, with the diff, checks and verdict


@dataclass(slots=True)
class StepHistory:
    started: float = 0  # time of the latest start
    attempts: list[AttemptRecord] = field(default_factory=list)
    open_calls: list[CallRecord] = field(default_factory=list)  # calls since the last attempt ended


@dataclass(slots=True)
class Execution:
    """One start, resume or retry of a run. While it is active, `ended` is the time of its latest event."""

    started: float
    ended: float
    ending: RunResult | None = None


@dataclass(slots=True)
class Timeline:
    """Contains only the steps that have started; Snapshot has all steps and their statuses."""

    run_id: str = ""
    executions: list[Execution] = field(default_factory=list)
    steps: dict[str, StepHistory] = field(default_factory=dict)
    lanes: dict[Lane, list[CallRecord]] = field(default_factory=dict)

    def apply_event(self, event: events.Event, offset: int = 0) -> None:
        """Add `event`, whose line begins at byte `offset` of the log."""
        match event:
            case events.RunStarted():
                self._start_execution(event)
            case events.StepStarted():
                self._get_history(event.step).started = event.at
            case events.ModelCalled() if event.step:
                self._add_call(event, offset)
            case events.AttemptEnded():
                self._add_attempt(event, offset)
        if self.executions and not (execution := self.executions[-1]).ending:
            execution.ended = max(execution.ended, event.at)
            if isinstance(event, events.RunEnded):
                execution.ending = event.ending

    def _start_execution(self, event: events.RunStarted) -> None:
        if event.run_id != self.run_id:
            self.run_id, self.executions, self.steps, self.lanes = event.run_id, [], {}, {}
        self.executions.append(Execution(event.at, event.at))

    def _get_history(self, key: str) -> StepHistory:
        return self.steps.get(key) or self.steps.setdefault(key, StepHistory())

    def _add_call(self, event: events.ModelCalled, offset: int) -> None:
        times, tokens = (event.at - event.seconds, event.at), (event.prompt_tokens, event.reply_tokens)
        call = CallRecord(event.step, event.role, event.engine, *times, *tokens, bool(event.fault), offset)
        self._get_history(event.step).open_calls.append(call)
        self.lanes.setdefault(Lane(event.host, event.slot), []).append(call)

    def _add_attempt(self, event: events.AttemptEnded, offset: int) -> None:
        history, failure = self._get_history(event.step), event.failure
        gate, cause = (failure.gate, failure.cause) if failure else (None, "")
        calls, history.open_calls = tuple(history.open_calls), []
        history.attempts.append(AttemptRecord(event.attempt, event.at, gate, cause, calls, offset))


def read_timeline(log: Path) -> Timeline:
    timeline, reader = Timeline(), LogReader(log)
    for event in reader:
        timeline.apply_event(event, reader.event_offset)
    return timeline
