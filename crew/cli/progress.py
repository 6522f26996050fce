"""Progress output: a progress bar in a terminal, and plain lines in a pipe."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from crew.cli.output import print_line
from crew.cli.status_output import print_status
from crew.cluster import embedded
from crew.errors import CrewError, ExitCode
from crew.reports.event_summary import summarize_event
from crew.reports.throughput import ThroughputEstimator
from crew.runs.follow import RunFollower
from crew.state.connection import RedisError
from crew.text import format_duration, to_one_line
from crew.workflow.outcome import Status

REDRAW_SECONDS = 0.2
_WAITING_TEXT = "waiting for the workers to start"


def show_run(follower: RunFollower, *, as_json: bool = False, owns_run: bool = True) -> ExitCode:
    watch_run(follower, as_json=as_json, owns_run=owns_run)
    print_status(follower.snapshot, is_live=False, as_json=as_json)
    return follower.ending.exit_code


def watch_run(follower: RunFollower, *, as_json: bool = False, owns_run: bool = True) -> None:
    """Print progress until the run ends. Ctrl-C cancels the run only if `owns_run`."""
    try:
        _print_events(follower, quiet=as_json)
    except KeyboardInterrupt:
        if not owns_run:
            raise
        print_line("Cancelling…", error=True)
        if not embedded.cancel_runs(follower.run):
            cause = "Cancellation was requested, but the workers have not confirmed it."
            remediation = "See `crew status`, then: crew run --resume"
            raise CrewError(cause, remediation, ExitCode.INTERRUPTED) from None
        _print_events(follower, quiet=as_json)


def _print_events(follower: RunFollower, *, quiet: bool) -> None:
    estimator = ThroughputEstimator()
    with _open_display(follower, estimator, live=sys.stdout.isatty() and not quiet) as update_display:
        for events in follower:
            for event in events:
                estimator.add_event(event)
            update_display([] if quiet else [line for event in events for line in summarize_event(event)])
    if not quiet:
        print_line()


@contextmanager
def _open_display(
    follower: RunFollower, estimator: ThroughputEstimator, *, live: bool
) -> Iterator[Callable[[list[str]], None]]:
    if not live:
        yield lambda lines: print_line("\n".join(lines)) if lines else None
        return
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn
    from rich.text import Text

    run, keys = follower.snapshot, _get_selected_keys(follower)
    columns = (SpinnerColumn(), BarColumn(bar_width=12), TextColumn("{task.description}", markup=False))
    with Progress(*columns, transient=True, auto_refresh=False) as progress:
        progress.console.show_cursor()  # otherwise Ctrl-Z or a kill leaves the cursor hidden
        task, drawn_at = progress.add_task("", total=len(keys)), 0.0

        def update_display(lines: list[str]) -> None:
            nonlocal drawn_at
            if lines:
                progress.console.print(Text("\n".join(lines)), soft_wrap=True)
            if time.monotonic() - drawn_at > REDRAW_SECONDS:
                drawn_at, counts = time.monotonic(), Counter(run.steps[key].status for key in keys)
                remaining = counts[Status.PENDING] + counts[Status.RUNNING]
                text = _format_progress(counts, estimator, remaining) if run.last_event else _WAITING_TEXT
                # Leave a margin, so that an echoed ^C does not wrap and leave a stale line.
                text = to_one_line(text, max(2, progress.console.width - 18))
                progress.update(task, completed=len(keys) - remaining, description=text, refresh=True)

        yield update_display


def _get_selected_keys(follower: RunFollower) -> Collection[str]:
    """Return the selected keys. With --step or --sample, the other steps stay PENDING."""
    with suppress(RedisError):
        if (spec := follower.run.load_spec()) and spec.options.only is not None:
            return spec.options.only & follower.snapshot.steps.keys()
    return list(follower.snapshot.steps)


def _format_progress(counts: Counter[Status], estimator: ThroughputEstimator, remaining: int) -> str:
    fields = [f"{counts[Status.DONE]:,}/{counts.total():,} done", f"{counts[Status.RUNNING]} running"]
    if failed := counts[Status.FAILED] + counts[Status.AUDIT_FAIL]:
        fields.append(f"{failed:,} failed")
    if seconds := estimator.estimate_seconds(remaining):
        fields.append(f"{format_duration(seconds)} left")
    if speed := estimator.get_tokens_per_second():
        fields.append(f"{speed:,.0f} tok/s")
    return ", ".join(fields)
