"""A run's events, from which the log, the state file, the progress display and the reports derive."""

import time
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from crew.engines.call import Message, Reply, Request
from crew.settings.schema import Engine
from crew.step.models import Failure, Verdict
from crew.workflow.outcome import Outcome, RunResult
from crew.workspace.models import CheckResult

LOG_VERSION = 1
CallRole = Literal["executor", "auditor", "planner", "proposer"]


class _Event(BaseModel):
    model_config = ConfigDict(defer_build=True)

    at: float = Field(default_factory=time.time)
    seq: str = ""  # its Redis stream ID, set when it is read


class RunStarted(_Event):
    """The first event of each execution: a start, a resume or a retry."""

    kind: Literal["run_started"] = "run_started"
    version: int = LOG_VERSION
    run_id: str
    task: str
    plan_sha: str
    steps: int


class StepStarted(_Event):
    kind: Literal["step_started"] = "step_started"
    step: str
    title: str


class ModelCalled(_Event):
    kind: Literal["model_called"] = "model_called"
    step: str = ""
    role: CallRole
    engine: str
    model: str
    host: str
    slot: int = 0
    paid: bool = False
    messages: tuple[Message, ...]
    reply: str = ""
    cut: bool = False
    prompt_tokens: int = 0
    reply_tokens: int = 0
    cost: float = 0  # at the engine's prices when it was called
    seconds: float = 0  # it ended at `at`
    fault: str = ""

    @classmethod
    def from_call(
        cls, role: CallRole, name: str, engine: Engine, request: Request, reply: Reply | None, error: str
    ) -> "ModelCalled":
        reply = reply or Reply("", engine.model)
        return cls(
            role=role,
            engine=name,
            model=engine.model,
            host=engine.host,
            paid=engine.tier == "paid",
            messages=request.messages,
            reply=reply.text,
            cut=reply.cut,
            prompt_tokens=reply.prompt_tokens,
            reply_tokens=reply.reply_tokens,
            cost=(reply.prompt_tokens * engine.input_price + reply.reply_tokens * engine.output_price) / 1e6,
            seconds=reply.seconds,
            fault=error,
        )


class ToolCalled(_Event):
    """One turn of a step with tools. It follows the ModelCalled that holds the reply."""

    kind: Literal["tool_called"] = "tool_called"
    step: str
    turn: int  # from 1
    tool: str = ""  # empty when the reply was no valid call
    arguments: dict[str, Any] = {}
    result: str  # sent to the model
    slip: str = ""  # the kind of tool error: "unknown tool", "repeat", "unearned finish" ...
    seconds: float = 0


class AttemptEnded(_Event):
    kind: Literal["attempt_ended"] = "attempt_ended"
    step: str
    attempt: int
    diff: str
    checks: tuple[CheckResult, ...]
    verdict: Verdict | None
    failure: Failure | None
    cause: str = ""


class StepsEnded(_Event):
    """Has several outcomes when receipts are reused, or when a failure blocks dependent steps."""

    kind: Literal["steps_ended"] = "steps_ended"
    outcomes: dict[str, Outcome]


class TreeChecked(_Event):
    """Checks have run on the workspace itself, with no attempt."""

    kind: Literal["tree_checked"] = "tree_checked"
    key: str
    outcome: Outcome


class Notice(_Event):
    """A message for the director, printed at once and repeated in the report."""

    kind: Literal["notice"] = "notice"
    text: str
    # Whether a resume keeps it. The default migrates notices that were stored without this field.
    is_persistent: bool = Field(default_factory=lambda fields: "paid engine" in fields.get("text", ""))


class RunEnded(_Event):
    kind: Literal["run_ended"] = "run_ended"
    ending: RunResult


_StepEvent = StepStarted | ModelCalled | ToolCalled | AttemptEnded | StepsEnded
Event = RunStarted | _StepEvent | TreeChecked | Notice | RunEnded


@cache
def _get_adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Annotated[Event, Field(discriminator="kind")])


def parse_event(text: bytes) -> Event:
    return _get_adapter().validate_json(text)


def get_step_keys(event: Event) -> tuple[str, ...]:
    """Return the keys of the steps that `event` concerns."""
    if isinstance(event, StepsEnded):
        return tuple(event.outcomes)
    return (key,) if (key := getattr(event, "step", "")) else ()
