"""Selects the steps that a request covers, and the state that a continued run keeps. No I/O."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from crew.errors import CrewError, validate_unicode
from crew.history.snapshot import Snapshot
from crew.plan.graph import build_graph
from crew.plan.step import Step
from crew.runs.prepare import PreparedPlan
from crew.runs.request import RunMode, RunRequest, select_step_keys
from crew.state.run_store import generate_run_id
from crew.step_key import StepKey
from crew.workflow.outcome import Outcome, Status
from crew.workflow.spec import RunOptions
from crew.workflow.tree_checks import CheckPurpose, find_failed_tree_checks

MAX_HINT_LINES = 30


def build_options(request: RunRequest, prepared: PreparedPlan) -> RunOptions:
    validate_unicode(request.hint, "The hint")
    steps, history = prepared.steps, prepared.continued.steps if prepared.continued else {}
    keys = select_step_keys(request.steps, [step.key for step in steps])
    only = frozenset(keys) if keys else None
    hints: dict[str, str] = {}
    if request.mode is RunMode.RETRY and prepared.continued:
        hints = _build_check_hints(prepared.continued, steps, only)
    redo = frozenset(keys if request.mode is RunMode.VERIFY_ONLY else hints)
    failed = [
        key for key, outcome in history.items() if outcome.status.has_failed and (not only or key in only)
    ]
    unfinished = (key for key in keys if not history.get(key, Outcome()).status.is_done_or_skipped)
    retry_keys = {*failed, *hints, *unfinished}
    if request.hint:
        hints |= {key: f"{request.hint}\n{hints.get(key, '')}".strip() for key in retry_keys}
    if only and request.mode is RunMode.RETRY:
        only |= _find_unblocked(frozenset(failed), steps, history, only)
    if request.sample:
        selected = [step for step in steps if not only or step.key in only]
        pending = [step for step in selected if step.item and step.key not in prepared.done_keys]
        only = _select_sample(pending or selected, steps, request.sample)
    return RunOptions(
        audit=request.audit,
        keep_going=request.keep_going or request.mode in (RunMode.RETRY, RunMode.VERIFY_ONLY),
        # Otherwise a resume would send files to engines that the user excluded.
        engines=request.engines or (prepared.continued.engines if prepared.continued else ()),
        only=only,
        redo=redo,
        retried=frozenset(failed),
        hints=hints,
        escalated=frozenset(retry_keys if request.escalate else ()),
        verify_only=request.mode is RunMode.VERIFY_ONLY,
        earlier_paid_tokens=prepared.continued.count_tokens(paid=True) if prepared.continued else 0,
    )


def build_initial_snapshot(
    prepared: PreparedPlan, options: RunOptions, fresh: bool, last: Snapshot | None, workspace: Path
) -> Snapshot:
    """Build the snapshot at the start of an execution. `last` is the latest run, continued or not."""
    history, loaded, file = prepared.continued, prepared.loaded, prepared.validator.file
    steps = {}
    for step in prepared.steps:
        previous = (history and history.steps.get(step.key)) or Outcome()
        is_selected = options.only is None or step.key in options.only
        is_final = previous.status.is_done_or_skipped or (previous.status.has_failed and not is_selected)
        steps[step.key] = previous if is_final and step.key not in options.redo else Outcome(title=step.title)
    if options.only is not None:  # the scheduler blocks only selected steps
        failed = frozenset(key for key, outcome in steps.items() if outcome.status.has_failed)
        for key in _find_reachable(prepared.steps, failed, downstream=True) - options.only if failed else ():
            if steps[key].status is Status.PENDING:
                steps[key] = replace(steps[key], status=Status.BLOCKED)
    snapshot = Snapshot(
        run_id=history.run_id if history else generate_run_id(),
        task=loaded.plan.task,
        plan_sha=loaded.sha256,
        plan_file=str(file.relative_to(workspace) if file.is_relative_to(workspace) else file),
        fresh=fresh or bool(history and history.fresh),
        engines=history.engines if history and options.only is not None else options.engines,
        is_continued=history is not None,
        resumed_at=time.time(),
        steps={},
    )
    snapshot.steps = steps
    if history:
        snapshot.seconds, snapshot.usage = history.seconds, history.usage
        snapshot.skill_proposal = history.skill_proposal
        snapshot.notices, snapshot.persistent_notices = (
            [*history.persistent_notices],
            history.persistent_notices,
        )
        passed = {
            key: outcome for key, outcome in history.tree_checks.items() if outcome.status is Status.DONE
        }
        snapshot.tree_checks = {key: passed[key] for key in passed if not CheckPurpose.FINAL.matches_key(key)}
        if history.plan_sha != loaded.sha256:
            notice = "The plan has been edited since the run began. Completed steps stay done."
            snapshot.notices.append(notice)
    if last and not last.undone and (history or last.plan_sha == loaded.sha256):
        # A receipt covers a single step, so a shared check that failed must run again.
        for key, outcome in last.tree_checks.items():
            if CheckPurpose.SHARED.matches_key(key) and outcome.status is not Status.DONE:
                snapshot.tree_checks[key] = replace(outcome, status=Status.PENDING)
    return snapshot


def _find_unblocked(
    retried: frozenset[str], steps: Sequence[Step], history: Mapping[str, Outcome], keys: frozenset[str]
) -> set[str]:
    """Return the dependents of `retried`, except those that also wait for an unselected step."""
    waiting = (Status.PENDING, Status.RUNNING, Status.BLOCKED)
    status = {step.key: history.get(step.key, Outcome()).status for step in steps}
    unblocked = {key for key in _find_reachable(steps, retried, downstream=True) if status[key] in waiting}
    unselected = status.keys() - unblocked - keys
    excluded = frozenset(key for key in unselected if not status[key].is_done_or_skipped)
    return unblocked - _find_reachable(steps, excluded, downstream=True)


def _build_check_hints(run: Snapshot, steps: Sequence[Step], only: frozenset[str] | None) -> dict[str, str]:
    """Map each step whose target appears in a failed final or shared check's output to those lines."""
    hints: dict[str, str] = {}
    for outcome in find_failed_tree_checks(run.tree_checks).values():
        output = outcome.failure.detail if outcome.failure else ""
        for step in steps:
            if not step.needs_model or (only and step.key not in only):
                continue
            changed = run.steps[step.key].changed if step.target_globs and step.key in run.steps else ()
            paths = [*step.targets, *(path for path in changed if path not in step.targets)]
            if lines := list(_find_path_mentions(paths, output))[:MAX_HINT_LINES]:
                hint = "\n".join((f"With every step in place, `{outcome.title}` failed:", *lines))
                hints[step.key] = f"{hints.get(step.key, '')}\n{hint}".strip()
    return hints


def _find_path_mentions(paths: Sequence[str], output: str) -> Iterable[str]:
    """Yield the lines of `output` that name one of `paths`, with their indented continuations."""
    for path in paths:
        if path in output:
            # Match a whole path or an absolute suffix: `a.ts` is not `data.ts`, `src/a.ts`, `a.tsx`.
            start = r"""(?:(?<![\w./-])(?:\./|/[^\s"':]*/)?)"""
            pattern = rf"^.*{start}{re.escape(path)}(?![\w-]|\.\w).*(?:\n[ \t]+.*){{0,3}}"
            yield from re.findall(pattern, output, re.MULTILINE)


def _select_sample(candidates: Sequence[Step], steps: Sequence[Step], count: int) -> frozenset[str]:
    """Select `count` evenly spaced items of the first for_each, and their dependencies without items."""
    first = next((step.id for step in candidates if step.item), None)
    if first is None:
        raise CrewError("--sample needs a step with for_each.", "To try a single step, use --step N.")
    items = [step.key for step in candidates if step.id == first]
    count = min(count, len(items))
    sampled = frozenset(items[n * len(items) // count] for n in range(count))
    dependencies = _find_reachable(steps, sampled, downstream=False)
    return sampled | {key for key in dependencies if not StepKey(key).item}


def _find_reachable(steps: Sequence[Step], keys: frozenset[str], *, downstream: bool) -> set[str]:
    """Return the transitive dependents of `keys` if `downstream`, otherwise their dependencies."""
    edges: dict[int, list[int]] = {}
    for node, earlier in enumerate(build_graph(steps).waits_for):
        for other in earlier:
            edges.setdefault(other if downstream else node, []).append(node if downstream else other)
    nodes, visited_nodes = [node for node, step in enumerate(steps) if step.key in keys], set[int]()
    while nodes:
        new = set(edges.get(nodes.pop(), ())) - visited_nodes
        visited_nodes |= new
        nodes += new
    return {steps[node].key for node in visited_nodes if node < len(steps)}
