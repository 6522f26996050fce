"""A run's summary line, errors, warnings and suggested commands, shared by all reports and status output."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from crew.history.snapshot import Snapshot
from crew.text import format_count, format_duration, format_list
from crew.workflow.outcome import ResultKind, Review, Status
from crew.workflow.tree_checks import CheckPurpose, find_failed_tree_checks, find_passing_baselines

_REVIEW_NOTES = {
    Review.NO_AUDITOR: "Director must review: no model but their author is configured to audit",
    Review.SELF_AUDITED: "Director must review: audited only by the model that wrote them",
    Review.UNAUDITED: "Unaudited, so judged by their checks alone",
}


@dataclass(frozen=True, slots=True)
class Finding:
    heading: str
    names: tuple[str, ...] = ()  # the affected step keys or paths
    detail: str = ""
    is_fault: bool = False  # an error, as opposed to a warning

    @property
    def mark(self) -> str:
        return "!" if self.is_fault else "-"

    def format_line(self, max_items: int) -> str:
        return f"{self.heading}: {format_list(self.names, max_items)}" if self.names else self.heading


def format_headline(run: Snapshot, *, is_live: bool = False) -> str:
    counts = run.count_statuses()
    state = run.ending.kind if run.ending else "running" if is_live else "interrupted"
    totals = [f"{counts[Status.DONE]:,} of {format_count(len(run.steps), 'step')} done"]
    if reused := sum(outcome.reused for outcome in run.steps.values()):
        totals[0] += f" ({reused:,} unchanged since an earlier run)"
    other_statuses = (status for status in Status if status is not Status.DONE)
    totals += [f"{counts[status]:,} {status}" for status in other_statuses if counts[status]]
    elapsed = f", in {format_duration(run.seconds)}" if run.ending else ""
    return f"Run {'undone' if run.undone else state}: {', '.join(totals)}{elapsed}."


def format_identity(run: Snapshot) -> str:
    return f"Run {run.run_id} of {run.plan_file}, sha256 {run.plan_sha}"


def list_findings(run: Snapshot) -> list[Finding]:
    """Return the run's errors, then its warnings."""
    return [*_iter_errors(run), *_iter_warnings(run)]


def suggest_commands(run: Snapshot) -> list[tuple[str, str]]:
    """Return the commands that apply to the run's state, each with a description."""
    commands = []
    failed = [key for key, outcome in run.steps.items() if outcome.status.has_failed]
    was_stopped = run.ending and run.ending.kind not in (ResultKind.COMPLETED, ResultKind.FAILED)
    if failed or find_failed_tree_checks(run.tree_checks):
        description = f"rerun the failed steps; accepts --hint TEXT, --escalate and edits to {run.plan_file}"
        commands.append(("crew retry", description))
    if failed:
        step = f"--step {shlex.quote(failed[0])}"
        if run.steps[failed[0]].attempts:
            description = f"apply its last attempt, to fix manually before `crew audit {step}`"
            commands.append((f"crew apply {step}", description))
        commands.append(("crew skip --failed", "skip them, so `crew run --resume` continues without them"))
    elif was_stopped or run.count_statuses()[Status.PENDING]:
        commands.append(("crew run --resume", "continue from where it stopped"))
    if run.skill_proposal:
        commands.append((f"crew approve-skill --name {run.skill_proposal}", "approve the proposal"))
        commands.append((f"crew reject-skill --name {run.skill_proposal}", "delete it"))
    if any(outcome.changed for outcome in run.steps.values()):
        commands += [("crew diff", "see what changed"), ("crew undo", "restore every changed file")]
    return [] if run.undone else commands


def _iter_errors(run: Snapshot) -> Iterator[Finding]:
    if run.ending and run.ending.cause:
        yield Finding(run.ending.cause, detail=run.ending.cure, is_fault=True)
    for key, outcome in find_failed_tree_checks(run.tree_checks).items():
        assert outcome.failure
        is_final = CheckPurpose.FINAL.matches_key(key)
        kind = "A final check failed" if is_final else "Steps that passed apart fail together"
        heading = f"{kind} (their files are kept): {outcome.failure.cause}"
        yield Finding(heading, (), outcome.failure.detail, True)
    keys_by_cause: dict[str, list[str]] = defaultdict(list)
    for key, outcome in run.steps.items():
        if outcome.status.has_failed:
            keys_by_cause[outcome.cause].append(key)
    for cause, keys in sorted(keys_by_cause.items(), key=lambda group: -len(group[1])):
        outcome = run.steps[keys[0]]
        assert outcome.failure
        if len(keys) == 1:
            heading = f"Step {keys[0]} ({outcome.title}) is {outcome.status}: {outcome.failure.cause}"
            yield Finding(heading, (), outcome.failure.detail, True)
        else:
            heading = f"{format_count(len(keys), 'step')} failed from one cause: {cause}"
            example = f"Step {keys[0]}: {outcome.failure.cause}\n{outcome.failure.detail}"
            yield Finding(heading, tuple(keys), example.rstrip(), True)
    if blocked := tuple(key for key, outcome in run.steps.items() if outcome.status is Status.BLOCKED):
        yield Finding("Blocked by a step that failed", blocked, is_fault=True)


def _iter_warnings(run: Snapshot) -> Iterator[Finding]:
    yield from map(Finding, run.notices)
    groups = {
        note: [key for key, outcome in run.steps.items() if outcome.review is review]
        for review, note in _REVIEW_NOTES.items()
    }
    unproven = find_passing_baselines(run.tree_checks, run.steps)
    edited = [path for outcome in run.steps.values() for path in outcome.edited]
    groups["Checks passed before the change, so they do not prove it"] = unproven
    groups["Edited by you since, and left alone"] = edited
    groups["Outputs whose item is gone, or changed and was skipped, left out of later steps"] = run.orphans
    yield from (Finding(heading, tuple(names)) for heading, names in groups.items() if names)
    warnings = {key: step.warnings for key, step in run.steps.items()}
    deletions = {key: step.deletions for key, step in run.steps.items()}
    yield from _group_step_notes("Document content that the model did not get", warnings)
    yield from _group_step_notes("Accepted deletions and other flagged changes", deletions)
    if run.skill_proposal:
        yield Finding("A skill is proposed", (f".crew/skill_proposals/{run.skill_proposal}/SKILL.md",))


def _group_step_notes(heading: str, notes_by_step: dict[str, tuple[str, ...]]) -> Iterator[Finding]:
    """Yield one finding that names the steps with notes and lists each distinct note."""
    if keys := tuple(key for key, notes in notes_by_step.items() if notes):
        lines = dict.fromkeys(note for key in keys for note in notes_by_step[key])
        yield Finding(heading, keys, "\n".join(lines))
