"""Prints the result of `--sample`: the diffs, the run's status and an estimate for the remaining steps."""

from crew.cli.output import print_diff, print_json, print_line
from crew.cli.progress import watch_run
from crew.cli.status_output import print_status
from crew.errors import ExitCode
from crew.runs.follow import RunFollower
from crew.runs.sample import summarise_sample
from crew.text import escape_controls, format_count, format_duration
from crew.workflow.outcome import Status


def show_sample(follower: RunFollower, *, as_json: bool) -> ExitCode:
    watch_run(follower, as_json=as_json)
    run = follower.snapshot
    sample = summarise_sample(follower.workspace_context, run)
    if as_json:
        print_json(run.model_dump(mode="json") | {"sample": sample})
        return follower.ending.exit_code
    for item in sample.tried:
        note = "" if item.status is Status.DONE else ", so this was not applied"
        print_line(f"Step {item.step} is {item.status}{note}:")
        print_diff(escape_controls(item.diff or "(no change)\n"))
        print_line()
    print_status(run, is_live=False, as_json=False)
    if rest := sample.rest:
        paid = f" ({rest.paid_tokens:,} paid)" if rest.paid_tokens else ""
        estimate = f"{format_duration(rest.seconds)} and {rest.tokens:,} tokens{paid}"
        print_line(f"At this rate the other {format_count(rest.steps, 'step')} would take about {estimate}.")
    return follower.ending.exit_code
