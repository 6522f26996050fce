"""`run --dry-run --checks`: runs the first steps' checks without a model, to test the environment."""

from collections.abc import Iterator

from crew.abort import AbortSignal
from crew.plan.graph import build_graph
from crew.plan.step import Step
from crew.runs.prepare import PreparedPlan
from crew.sandbox import select_backend
from crew.step.checks.command import CheckContext
from crew.workspace.models import CheckResult

MAX_STEPS = 5


def run_initial_checks(prepared: PreparedPlan) -> Iterator[tuple[Step, CheckResult]]:
    """Run the checks of up to MAX_STEPS steps without dependencies, one item per for_each."""
    validator, settings = prepared.validator, prepared.validator.settings
    select_backend(settings.checks, install=True)
    first_by_id: dict[int, Step] = {}
    for step, dependencies in zip(prepared.steps, build_graph(prepared.steps).waits_for, strict=False):
        if not dependencies:
            first_by_id.setdefault(step.id, step)
    context = CheckContext(
        validator.workspace, settings, validator.environment, AbortSignal(), execution_id=""
    )
    for step in list(first_by_id.values())[:MAX_STEPS]:
        with context.open_sandbox(()) as sandbox:
            for check in step.checks:
                yield step, context.run_check(check, sandbox).result
