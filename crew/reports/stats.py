"""Success rates, token counts and failure causes, aggregated from the ledger."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from pydantic import TypeAdapter, computed_field

from crew.reports.ledger import LedgerLine, LedgerStep, Tokens, read_ledger
from crew.text import format_count, format_duration, to_one_line
from crew.workflow.outcome import Status

MAX_CAUSES, MAX_ROWS = 5, 12


@dataclass(slots=True)
class Rate:
    passed: int = 0
    total: int = 0

    def add_result(self, passed: bool) -> None:
        self.passed += passed
        self.total += 1

    @computed_field  # type: ignore[prop-decorator]
    @property
    def percent(self) -> int | None:
        """The rounded percentage; 100 only with no failure, and 0 only with no success."""
        if not self.total:
            return None
        lowest, highest = int(self.passed > 0), 100 - (self.passed < self.total)
        return max(lowest, min(round(100 * self.passed / self.total), highest))

    def __str__(self) -> str:
        return f"{self.percent}% ({self.passed:,} of {self.total:,})" if self.total else "none tried"


@dataclass(slots=True)
class EngineStats:
    """Statistics of one engine, reset when its configured model changes."""

    model: str = ""
    steps: Rate = field(default_factory=Rate)  # over the steps whose last attempt this engine wrote
    calls: Rate = field(default_factory=Rate)  # passed means that the server replied
    reply_tokens: int = 0
    seconds: float = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tokens_a_second(self) -> float | None:
        """Reply tokens per second of a single call, including prompt processing time."""
        return self.reply_tokens / self.seconds if self.seconds > 0 else None


@dataclass(slots=True)
class Stats:
    runs: Rate = field(default_factory=Rate)
    steps: Rate = field(default_factory=Rate)
    first_attempt: Rate = field(default_factory=Rate)
    executors: dict[str, Rate] = field(default_factory=dict)
    engines: dict[str, EngineStats] = field(default_factory=dict)
    causes: Counter[str] = field(default_factory=Counter)
    tokens: Tokens = field(default_factory=Tokens)
    seconds: float = 0
    unreadable_lines: int = 0

    def add_run(self, run: LedgerLine) -> None:
        self.runs.add_result(run.outcome == "completed")
        self.tokens.local += run.tokens.local
        self.tokens.paid += run.tokens.paid
        self.seconds += run.seconds
        for name, usage in run.engines.items():
            if name not in self.engines or self.engines[name].model != usage.model:
                self.engines[name] = EngineStats(usage.model)
            engine = self.engines[name]
            engine.calls.passed += usage.calls - usage.faults
            engine.calls.total += usage.calls
            engine.reply_tokens += usage.reply_tokens
            engine.seconds += usage.seconds
        for step in run.steps:
            self._add_step(step)

    def _add_step(self, step: LedgerStep) -> None:
        """Count `step`, unless it never started or was reused from a receipt."""
        if not (step.attempts or step.status.has_failed):
            return
        passed = step.status is Status.DONE
        self.steps.add_result(passed)
        if step.cause:
            self.causes[step.cause] += 1
        if step.attempts and step.executor:
            self.first_attempt.add_result(passed and step.attempts == 1 and not step.cause)
            self.executors.setdefault(step.executor, Rate()).add_result(passed)
        if step.engine in self.engines:
            self.engines[step.engine].steps.add_result(passed)

    def to_json(self) -> dict[str, object]:
        exclude = {"engines": {"__all__": {"reply_tokens", "seconds"}}}
        fields = TypeAdapter(Stats).dump_python(self, exclude=exclude)
        return {**fields, "causes": dict(self.causes.most_common()), "seconds": round(self.seconds, 2)}


def read_stats(ledger: str, last: int | None = None) -> Stats:
    """Aggregate the `last` runs (default: all) of the file `ledger`, the `run.ledger` setting."""
    stats = Stats()
    for run in read_ledger(ledger, last):
        if run:
            stats.add_run(run)
        else:
            stats.unreadable_lines += 1
    return stats


def format_stats(stats: Stats, ledger: str) -> Iterator[str]:
    if stats.runs.total:
        rows = [(to_one_line(label, 40), value) for label, value in _iter_rows(stats)]
        width = max(len(label) for label, _ in rows)
        yield from (f"{label:{width}}  {value}" for label, value in rows)
    else:
        yield f"No run is recorded in {ledger} yet." if ledger else "The ledger is off: run.ledger is empty."
    if stats.causes:
        yield "\nCommonest causes of failure"
        yield from (f"{n:7,}  {to_one_line(cause, 160)}" for cause, n in stats.causes.most_common(MAX_CAUSES))
    if stats.unreadable_lines:
        yield f"\nLeft out: {format_count(stats.unreadable_lines, 'unreadable line')} of {ledger}."


def _iter_rows(stats: Stats) -> Iterator[tuple[str, object]]:
    yield "Runs completed", f"{stats.runs}, in {format_duration(stats.seconds)}"
    yield "Steps done", stats.steps
    yield "  at the first attempt", stats.first_attempt
    yield from ((f"  by the {name}", rate) for name, rate in sorted(stats.executors.items())[:MAX_ROWS])
    busiest = sorted(stats.engines.items(), key=lambda item: -item[1].calls.total)
    for name, engine in busiest[:MAX_ROWS]:
        steps = f"steps {engine.steps}, " if engine.steps.total else ""
        speed = f", {engine.tokens_a_second:,.0f} tokens/s" if engine.tokens_a_second else ""
        yield f"Engine {name}", f"{to_one_line(engine.model, 60)}: {steps}calls {engine.calls}{speed}"
    yield "Tokens", f"{stats.tokens.local:,} local, {stats.tokens.paid:,} paid"
