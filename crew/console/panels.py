"""Renders the run status, the engine lines, the step rows and the page tabs."""

from collections.abc import Callable, Mapping

from rich.text import Text

from crew.console.view_model import RunViewModel
from crew.history.snapshot import Snapshot, Usage
from crew.reports.findings import format_headline
from crew.state.fleet_store import WorkerRegistration
from crew.step_key import StepKey
from crew.text import format_count, format_duration, to_one_line
from crew.workflow.outcome import Outcome, Status

MAX_ENGINES = 4
FILTERS: dict[str, Callable[[Status], bool]] = {
    "all": lambda status: True,
    "running": lambda status: status is Status.RUNNING,
    "failed": lambda status: status.has_failed or status is Status.BLOCKED,
}
_STYLES = {
    Status.DONE: "green",
    Status.SKIPPED: "blue",
    Status.FAILED: "red",
    Status.AUDIT_FAIL: "red",
    Status.BLOCKED: "magenta",
    Status.RUNNING: "yellow",
    Status.PENDING: "dim",
}


def format_status(run: Snapshot, *, is_live: bool) -> str:
    return format_headline(run, is_live=is_live).removeprefix("Run ").removesuffix(".")


def render_status(run: Snapshot, width: int, *, is_live: bool) -> list[Text]:
    bar, counts, cumulative_count = Text(), run.count_statuses(), 0
    for status, style in _STYLES.items():
        cumulative_count += counts[status]
        bar.append("━" * (width * cumulative_count // max(1, len(run.steps)) - len(bar)), style)
    return [Text(format_status(run, is_live=is_live)), bar]


def render_engines(run: Snapshot, workers: Mapping[str, WorkerRegistration]) -> list[Text]:
    """Render each engine's usage, and its busy slots if `workers` has it."""
    names = sorted({*run.usage, *workers})
    visible = names if len(names) <= MAX_ENGINES else names[: MAX_ENGINES - 1]
    lines, width = [], min(16, max(map(len, visible), default=0))
    for name in visible:
        usage, worker = run.usage.get(name, Usage("", False)), workers.get(name)
        line = Text.assemble((f"{to_one_line(name, 16):{width}} ", "bold"))
        if worker and worker.slots:
            dots = "●" * worker.busy + "○" * (worker.slots - worker.busy) if worker.slots <= 8 else ""
            line.append(f"{dots} {worker.busy}/{worker.slots} busy ".lstrip(), "yellow")
        line.append(f" {format_count(usage.calls, 'call')}")
        line.append(f", {usage.faults:,} failed" if usage.faults else "", "red")
        line.append(f", {usage.prompt_tokens:,} + {usage.reply_tokens:,} tokens  ")
        lines.append(line.append("paid " * usage.paid, "red").append(to_one_line(usage.model), "dim"))
    return lines + [Text(f"and {len(names) - len(visible)} more engines", "dim")] * (visible != names)


def render_step_row(model: RunViewModel, key: str, timestamp: float, width: int) -> Text:
    outcome, history = model.run.steps.get(key, Outcome()), model.timeline.steps.get(key)
    suffix = "unchanged" if outcome.reused else ""
    if outcome.status is Status.RUNNING and history:
        suffix = format_duration(max(0, timestamp - history.started))
    elif outcome.ended > outcome.started > 0:
        attempts_text = f"{outcome.attempts} attempts, " if outcome.attempts > 1 else ""
        suffix = attempts_text + format_duration(outcome.ended - outcome.started)
    # Omit the item from the key if the title already contains it.
    step_key = StepKey(key)
    name = to_one_line(step_key.step_id if step_key.item in outcome.title else key, 60)
    row = Text.assemble((f" {outcome.status:10} ", _STYLES[outcome.status]), (f"{name} ", "bold"))
    row.append(to_one_line(outcome.title))
    row.truncate(max(1, width - len(suffix) - 2), overflow="ellipsis", pad=True)
    return row.append(f" {suffix} ", "dim")


def render_tabs(names: tuple[str, ...], selected: str) -> Text:
    styles = {selected: "bold reverse"}
    return Text(" ").join(Text(f"{n} {name}", styles.get(name, "")) for n, name in enumerate(names, 1))
