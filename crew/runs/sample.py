"""The result of `--sample`: the sampled items' diffs, and an estimate for the remaining steps."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from crew.cluster.monitor import read_slot_counts
from crew.context import WorkspaceContext
from crew.errors import CrewError
from crew.history.event_log import LogReader, get_log_path
from crew.history.snapshot import Snapshot
from crew.plan.estimate import estimate_tokens
from crew.plan.step import Step
from crew.runs.prepare import PreparedPlan, prepare_plan
from crew.runs.request import RunMode, RunRequest
from crew.settings.schema import Settings
from crew.workflow.events import AttemptEnded, Event, ModelCalled
from crew.workflow.outcome import Status


@dataclass(frozen=True, slots=True)
class SampledStep:
    step: str
    status: Status
    diff: str  # of its last attempt, which was applied only if the step is DONE


@dataclass(frozen=True, slots=True)
class RemainingEstimate:
    steps: int
    tokens: int
    paid_tokens: int  # included in `tokens`
    seconds: float


@dataclass(frozen=True, slots=True)
class SampleResult:
    tried: list[SampledStep]
    rest: RemainingEstimate | None  # None if no step remains or none was measured


def summarise_sample(workspace_context: WorkspaceContext, run: Snapshot) -> SampleResult:
    """Summarise the latest execution of `run`, which must have ended."""
    workspace, settings = workspace_context.workspace, workspace_context.settings
    events = [event for event in LogReader(get_log_path(workspace)) if event.at >= run.resumed_at]
    diffs = {event.step: event.diff for event in events if isinstance(event, AttemptEnded)}
    sampled_steps = [SampledStep(key, run.steps[key].status, diffs[key]) for key in run.steps if key in diffs]
    try:
        prepared = prepare_plan(workspace_context, RunRequest(RunMode.RETRY, sample=1))
    except CrewError:  # the plan or its files changed; the next command reports it
        return SampleResult(sampled_steps, None)
    model_steps = [step for step in prepared.steps if step.needs_model and step.key in run.steps]
    measured = [step for step in model_steps if step.key in diffs]
    remaining = [step for step in model_steps if step.key not in prepared.done_keys and step.key not in diffs]
    if not (measured and remaining):
        return SampleResult(sampled_steps, None)
    remaining_tokens, measured_tokens = (_estimate_tokens(steps, prepared) for steps in (remaining, measured))
    scale = remaining_tokens / max(measured_tokens, 1)
    slots = read_slot_counts(settings)
    estimate = estimate_remaining(events, diffs.keys(), len(remaining), scale, settings, slots)
    return SampleResult(sampled_steps, estimate)


def estimate_remaining(
    events: Sequence[Event],
    measured: Collection[str],
    steps: int,
    scale: float,
    settings: Settings,
    slots_by_host: Mapping[str, int],
) -> RemainingEstimate:
    """Estimate `scale` times the `measured` work. The busiest host, or the checks, set the duration."""
    calls = [event for event in events if isinstance(event, ModelCalled) and event.step in measured]
    by_host: dict[str, float] = defaultdict(float)
    for call in calls:
        by_host[call.host] += call.seconds
    attempts = (event for event in events if isinstance(event, AttemptEnded))
    check_seconds = sum(check.seconds for attempt in attempts for check in attempt.checks)
    host_seconds = max((total / slots_by_host.get(host, 1) for host, total in by_host.items()), default=0)
    step_seconds = (sum(by_host.values()) + check_seconds) / len(measured)
    seconds = max(scale * host_seconds, scale * check_seconds / settings.checks.parallel, step_seconds)
    tokens = sum(call.prompt_tokens + call.reply_tokens for call in calls)
    paid_tokens = sum(call.prompt_tokens + call.reply_tokens for call in calls if call.paid)
    return RemainingEstimate(steps, round(scale * tokens), round(scale * paid_tokens), seconds)


def _estimate_tokens(steps: Sequence[Step], prepared: PreparedPlan) -> int:
    validator, by_id = prepared.validator, [list(items) for _, items in groupby(steps, attrgetter("id"))]
    return estimate_tokens(by_id, validator.workspace, validator.settings, validator.skill_sizes)[0]
