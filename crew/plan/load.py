"""Plan loading, which reports all schema errors at once."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from crew.config_parsing import Problem, decode_text, list_problems, parse_json, read_bytes
from crew.errors import CrewError
from crew.plan.errors import MAX_LINES, PlanError, PlanIssue
from crew.plan.rules import find_static_issues
from crew.plan.schema import MAX_STEPS, Plan, PlanStep

MAX_PLAN_BYTES = 32 << 20


@dataclass(frozen=True, slots=True)
class LoadedPlan:
    plan: Plan
    sha256: str  # of the file's bytes
    text: str


class MalformedPlanError(PlanError):
    """`partial_plan` is the plan without its unknown keys, if pre-flight can still validate it."""

    def __init__(self, heading: str, issues: list[PlanIssue], partial_plan: Plan | None) -> None:
        super().__init__(heading, issues)
        self.partial_plan = partial_plan


def load_plan(file: Path) -> LoadedPlan:
    data = read_bytes(file, "plan", MAX_PLAN_BYTES)
    text = decode_text(data, file, "plan")
    return LoadedPlan(parse_plan(text, str(file)), hashlib.sha256(data).hexdigest(), text)


def parse_plan(text: str, name: str) -> Plan:
    document = parse_json(text, name)
    raw_steps = document.get("steps") if isinstance(document, dict) else None
    steps = raw_steps if isinstance(raw_steps, list) else []
    if len(steps) > MAX_STEPS:
        cause = f"{name} has {len(steps):,} steps; the limit is {MAX_STEPS:,}."
        raise CrewError(cause, "Split it into several plans.")
    ids = Counter(step_id for step in steps if (step_id := _get_step_id(step)) is not None)
    issues = [PlanIssue(f"step {key}", f"{n} steps have this id") for key, n in ids.items() if n > 1]
    try:
        plan = Plan.model_validate(document)
    except ValidationError:
        issues += _find_schema_issues(document, steps)
    else:
        if not issues:
            return plan
    valid = list(_parse_valid_steps(steps))
    issues += find_static_issues(valid, [], ids.keys() - {step.id for step in valid})
    # If any step's outputs are unknown, valid later steps would appear to lack their context files.
    is_complete = 0 < len(steps) == len(ids) == sum(bool(step.writes or step.tools) for step in valid)
    partial_plan = Plan.model_construct(task=name, steps=valid) if is_complete else None
    raise MalformedPlanError(f"{name} is not a valid plan:", issues, partial_plan)


def _get_step_id(step: Any) -> int | None:
    step_id = step.get("id") if isinstance(step, dict) else None
    return step_id if type(step_id) is int else None


def _find_schema_issues(document: Any, steps: list[Any]) -> Iterator[PlanIssue]:
    """Validate step by step, stopping after `MAX_LINES` invalid steps."""
    head = document | {"steps": [{"id": 0, "title": "-"}]} if steps else document
    yield from (PlanIssue("", str(problem)) for problem in _list_problems(Plan, head))
    invalid_count = 0
    for position, step in enumerate(steps, 1):
        step_id = _get_step_id(step)
        location = f"entry {position} of steps" if step_id is None else f"step {step_id}"
        problems = _list_problems(PlanStep, step)
        yield from (PlanIssue(location, str(problem)) for problem in problems)
        invalid_count += bool(problems)
        if invalid_count > MAX_LINES:
            return


def _list_problems(model: type[Plan] | type[PlanStep], value: Any) -> list[Problem]:
    try:
        model.model_validate(value)
    except ValidationError as error:
        return list_problems(error, model)
    return []


def _parse_valid_steps(steps: list[Any]) -> Iterator[PlanStep]:
    for step in steps:
        if _get_step_id(step) is not None:
            with suppress(ValidationError):
                yield PlanStep.model_validate({key: step[key] for key in step.keys() & PlanStep.model_fields})
