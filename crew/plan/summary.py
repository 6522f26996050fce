"""A short text summary of a plan, for the director to review before it runs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from crew.engines.selection import filter_engines
from crew.plan.check_rules import get_command_line
from crew.plan.estimate import estimate_tokens
from crew.plan.graph import Graph
from crew.plan.schema import Plan, PlanCheck, PlanStep
from crew.plan.step import Step
from crew.settings.schema import Engine, Role, Settings
from crew.text import escape_invisible, format_list

MAX_STEPS_SHOWN = 50
MAX_LISTED = 6
MAX_LINE_CHARS = 300


def summarise_plan(
    plan: Plan,
    steps: Sequence[Step],
    graph: Graph,
    workspace: Path,
    settings: Settings,
    *,
    skills: Mapping[str, int],
    audit: bool = True,
) -> str:
    """Return terminal-safe plain text. `skills` maps names to sizes in characters."""
    nodes: dict[int, list[int]] = {planned.id: [] for planned in plan.steps}
    for node, step in enumerate(steps):
        nodes[step.id].append(node)
    items = [[steps[node] for node in group] for group in nodes.values()]

    lines = [plan.task, ""]
    for planned, step_items in zip(plan.steps[:MAX_STEPS_SHOWN], items, strict=False):
        uses_model = (planned.target_files or planned.tools) and not planned.collect
        lines.append(f"{planned.id}. {planned.title} [{planned.executor if uses_model else 'no model'}]")
        after = _format_dependencies(nodes[planned.id], steps, graph)
        details = [*_list_details(planned, step_items, skills), ("after", after)]
        lines += (f"   {label:<9}{text}" for label, text in details if text)
    if len(plan.steps) > MAX_STEPS_SHOWN:
        lines.append(f"... and {len(plan.steps) - MAX_STEPS_SHOWN:,} more steps, which are in the plan file")
    lines += ["", *(f"Final check: {_format_check(check)}" for check in plan.final_checks[:MAX_STEPS_SHOWN])]

    estimates = estimate_tokens(items, workspace, settings, skills)
    work, audits = (round(tokens, 2 - len(str(tokens))) for tokens in estimates)
    audit_text = f", and {audits:,} more for audits," if audit and audits else ""
    lines.append(f"{len(steps):,} to run. Roughly {work:,} tokens{audit_text} if no step is retried.")
    lines += _list_engine_notes({step.executor for step in steps if step.needs_model}, settings, audit)
    return "\n".join(escape_invisible(line, MAX_LINE_CHARS) for line in lines)


def _list_details(
    planned: PlanStep, items: Sequence[Step], skills: Mapping[str, int]
) -> Iterator[tuple[str, str]]:
    if planned.globs:
        containing = f" containing {planned.containing}" if planned.containing else ""
        files = list(dict.fromkeys(step.item or "" for step in items))
        parts = f" in {len(items):,} parts" if len(items) > len(files) else ""
        yield "for each", f"{_join_list(planned.globs)}{containing}"
        yield "files", f"{len(files):,}{parts}: {format_list(files, 3)}"
    yield "tools", ", ".join(planned.tools)
    yield "reads", _join_list(planned.context_files)
    yield "writes", _join_list(planned.target_files)
    yield "deletes", _join_list(planned.delete_files)
    yield "renames", _join_list([f"{move.source} -> {move.destination}" for move in planned.rename_files])
    yield "searches", _join_list([web.query for web in planned.web_queries])
    yield "skills", _join_list([f"{name} ({skills.get(name, 0):,} characters)" for name in planned.skills])
    yield from (("check", _format_check(check)) for check in planned.acceptance_checks[:MAX_STEPS_SHOWN])
    if planned.output_schema is not None:
        yield "check", "fits the step's output_schema"
    yield "allow", ", ".join(planned.allow)
    if planned.must_fail_without:
        yield "check", f"the checks fail when the functions of {planned.must_fail_without} raise"
    if planned.audit < 1:
        yield "audit", f"{planned.audit * 100:g}% of the items, and every retried one"


def _format_check(check: str | PlanCheck) -> str:
    must_fail = not isinstance(check, str) and check.expect == "fail"
    return ("must fail: " if must_fail else "") + get_command_line(check)


def _format_dependencies(nodes: Sequence[int], steps: Sequence[Step], graph: Graph) -> str:
    """List the steps that `nodes` depend on, resolving barriers."""
    visited_ids: set[int] = set()
    unvisited = list(nodes)
    while unvisited:
        new = set(graph.waits_for[unvisited.pop()]) - visited_ids
        visited_ids |= new
        unvisited += (node for node in new if node >= len(steps))
    ids = dict.fromkeys(steps[node].id for node in sorted(visited_ids) if node < len(steps))
    return _join_list(["its own earlier items" if n == steps[nodes[0]].id else f"step {n}" for n in ids])


def _list_engine_notes(roles: Iterable[Role], settings: Settings, audit: bool) -> Iterator[str]:
    for role in sorted(roles):
        engines = filter_engines(settings.fleet, role)
        yield from _describe_paid_use(f"The {role}'s steps", engines, settings)
        if audit and engines:
            author = min(engines.values(), key=lambda engine: engine.tier == "paid")
            auditors = filter_engines(settings.fleet, Role.MANAGER, excluded_model=author.model)
            if not auditors or list(auditors.values()) == [author]:
                yield f"No other model is configured to audit the {role}'s steps: the director must review."
                auditors = filter_engines(settings.fleet, Role.MANAGER) if settings.run.self_audit else {}
            yield from _describe_paid_use(f"Audits of the {role}'s steps", auditors, settings)


def _describe_paid_use(subject: str, engines: Mapping[str, Engine], settings: Settings) -> Iterator[str]:
    if paid := [name for name, engine in engines.items() if engine.tier == "paid"]:
        verb = "will go" if len(paid) == len(engines) else "may fall back"
        token_limit = settings.run.max_paid_tokens
        yield f"{subject} {verb} to a PAID engine: {', '.join(paid)} (at most {token_limit:,} tokens)."


def _join_list(texts: Sequence[str]) -> str:
    return format_list(texts, MAX_LISTED)
