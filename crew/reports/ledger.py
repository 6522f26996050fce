"""The ledger: one JSON line for each run, across all workspaces."""

import os
import sys
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, FiniteFloat, ValidationError

from crew.atomic import append_lines, lock_file, write_atomically
from crew.history.snapshot import Snapshot, Usage
from crew.workflow.outcome import ResultKind, Status


class LedgerStep(BaseModel):
    id: int | str
    status: Status
    attempts: int
    executor: str = ""
    engine: str = ""
    cause: str = ""  # of the step's latest failure, even if a retry later succeeded


class Tokens(BaseModel):
    local: int = 0
    paid: int = 0


class LedgerLine(BaseModel):
    run: str = ""  # must be the first key: a run's line is located by its prefix, without parsing
    version: Literal[1] = 1
    ts: str
    workspace: str
    task: str
    plan_sha: str
    outcome: Literal["completed", "aborted"]
    steps: list[LedgerStep]
    skill_proposal: str | None = None
    tokens: Tokens = Tokens()
    seconds: FiniteFloat = 0
    engines: dict[str, Usage] = {}
    notices: list[str] = []


def record_run(ledger: str, workspace: Path, run: Snapshot) -> None:
    """Append the run to the file `ledger`, replacing its earlier line if it was resumed or retried."""
    if not ledger:
        return
    file = Path(os.path.expanduser(ledger)).resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    line = _build_line(workspace, run)
    run_prefix = _encode_line(line).partition(b",")[0] + b","
    with lock_file(file.with_name(f"{file.name}.lock")):
        if not (run.is_continued and file.exists()):
            append_lines(file, _encode_line(line))
            return
        other_lines = []
        with file.open("rb") as stream:
            for raw_line in stream:
                if not raw_line.startswith(run_prefix):
                    other_lines.append(raw_line.rstrip(b"\n") + b"\n")
                elif earlier := _parse_line(raw_line):
                    _merge_earlier_line(earlier, line)
        write_atomically(file, b"".join([*other_lines, _encode_line(line)]), durable=True)


def read_ledger(ledger: str, last: int | None = None) -> Iterator[LedgerLine | None]:
    """Yield the `last` lines (default: all), oldest first; None for a corrupt or newer-version line."""
    file = Path(os.path.expanduser(ledger))
    if not ledger or not file.exists():
        return
    with file.open("rb") as stream:
        lines = filter(bytes.strip, stream)
        yield from map(_parse_line, lines if last is None else deque(lines, maxlen=min(last, sys.maxsize)))


def _parse_line(line: bytes) -> LedgerLine | None:
    try:
        return LedgerLine.model_validate_json(line)
    except ValidationError:
        return None


def _encode_line(line: LedgerLine) -> bytes:
    return line.model_dump_json().encode() + b"\n"


def _merge_earlier_line(earlier: LedgerLine, line: LedgerLine) -> None:
    """Copy earlier failure causes, so that a retried step is not counted as a first-attempt success."""
    line.skill_proposal = line.skill_proposal or earlier.skill_proposal
    causes = {step.id: step.cause for step in earlier.steps if step.cause}
    for step in line.steps:
        step.cause = step.cause or causes.get(step.id, "")


def _build_line(workspace: Path, run: Snapshot) -> LedgerLine:
    steps = [
        LedgerStep(
            id=int(key) if key.removeprefix("-").isdecimal() else key,
            status=step.status,
            attempts=step.attempts,
            executor=step.executor,
            engine=step.engine,
            cause=step.cause,
        )
        for key, step in run.steps.items()
    ]
    return LedgerLine(
        run=run.run_id,
        ts=datetime.now(UTC).isoformat(timespec="seconds"),
        workspace=str(workspace),
        task=run.task,
        plan_sha=run.plan_sha,
        outcome="completed" if run.ending and run.ending.kind is ResultKind.COMPLETED else "aborted",
        steps=steps,
        skill_proposal=run.skill_proposal or None,
        tokens=Tokens(local=run.count_tokens(paid=False), paid=run.count_tokens(paid=True)),
        seconds=round(run.seconds, 2),
        engines=run.usage,
        notices=run.notices,
    )
