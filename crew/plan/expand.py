"""Expansion of a plan and its items into steps. It reads no files and leaves validation to pre-flight."""

import math
import posixpath
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from hashlib import sha256
from itertools import filterfalse

from crew.plan.commands import parse_command
from crew.plan.items import Item
from crew.plan.placeholders import ItemValues, add_part_suffix, compile_path, compile_text, has_placeholder
from crew.plan.schema import Plan, PlanCheck, PlanStep
from crew.plan.step import Check, Rename, Step, WebQuery
from crew.workspace.globs import escape_glob, is_glob
from crew.workspace.paths import clean_path

# Prefixes that programs read as an option or an argument file.
_OPTION_PREFIXES = ("-", "@", "+")


def expand_plan(plan: Plan, items: Mapping[int, Sequence[Item]]) -> list[Step]:
    steps: list[Step] = []
    by_id: dict[int, list[Step]] = {}
    for spec in plan.steps:
        step = _build_step(spec)
        if spec.collects_dependencies:
            sources = (source for step_id in step.depends_on for source in by_id.get(step_id, ()))
            outputs = {path: source.item or path for source in sources for path in source.targets}
            step = replace(step, collected=outputs)
        by_id[step.id] = [step] if spec.for_each is None else [*_expand_items(step, items.get(step.id, ()))]
        steps += by_id[step.id]
    return steps


def build_final_checks(plan: Plan) -> tuple[Check, ...]:
    return tuple(map(_build_check, plan.final_checks))


def _build_check(spec: str | PlanCheck) -> Check:
    if not isinstance(spec, str):
        return replace(_build_check(spec.run), timeout=spec.timeout, expect_fail=spec.expect == "fail")
    command = parse_command(spec)
    return Check(command.argv, spec.strip(), paths=command.paths)


def _clean_paths(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(clean_path, paths)))


def _build_step(spec: PlanStep) -> Step:
    return Step(
        key=str(spec.id),
        id=spec.id,
        title=spec.title,
        instructions=spec.instructions,
        targets=_clean_paths(filterfalse(spec.target_globs.__contains__, spec.target_files)),
        target_globs=_clean_paths(spec.target_globs),
        tools=tuple(dict.fromkeys(spec.tools)),
        checks=tuple(map(_build_check, spec.acceptance_checks)),
        executor=spec.executor,
        context_files=_clean_paths(filterfalse(is_glob, spec.context_files)),
        context_globs=_clean_paths(filter(is_glob, spec.context_files)),
        depends_on=tuple(spec.depends_on),
        deletes=_clean_paths(spec.delete_files),
        renames=tuple(Rename(clean_path(r.source), clean_path(r.destination)) for r in spec.rename_files),
        output_schema=spec.output_schema,
        web_queries=tuple(WebQuery(web.query, web.fetch_top) for web in spec.web_queries),
        skills=tuple(dict.fromkeys(spec.skills)),
        audit_share=spec.audit,
        collect=spec.collect,
        reduce=spec.reduce,
        must_fail_without=spec.must_fail_without and clean_path(spec.must_fail_without),
        allow=tuple(sorted(set(spec.allow))),
        encoding=spec.encoding,
    )


def _expand_items(step: Step, items: Sequence[Item]) -> Iterator[Step]:
    title, instructions = compile_text(step.title), compile_text(step.instructions)
    targets, context, deletes = map(_compile_paths, (step.targets, step.context_files, step.deletes))
    globs, target_globs = map(_compile_paths, (step.context_globs, step.target_globs))
    globs_vary = any(map(has_placeholder, step.context_globs))
    checks = [_compile_check(check) for check in step.checks]
    renames = [(compile_path(rename.source), compile_path(rename.destination)) for rename in step.renames]
    queries = [(compile_text(web.query), web.fetch_top) for web in step.web_queries]
    mutation_target = compile_path(step.must_fail_without) if step.must_fail_without else None
    unnumbered = _compile_paths([target for target in step.targets if "{{part}}" not in target])
    # Equivalent to dataclasses.replace, which would inspect the fields again for every item.
    copy_step = partial(Step, **{field.name: getattr(step, field.name) for field in fields(step)})
    sampled = _sample_items(items, step.audit_share)
    for item in items:
        values = ItemValues.from_path(item.path, item.part[0] if item.part else 1)
        item_step = copy_step(
            key=f"{step.id}:{item.path}",
            item=item.path,
            is_drawn=sampled is None or item in sampled,
            title=title(values),
            instructions=instructions(values),
            targets=targets(values),
            checks=tuple([check(values) for check in checks]),
            context_files=context(values),
            context_globs=globs(ItemValues(*map(escape_glob, values))) if globs_vary else step.context_globs,
            target_globs=target_globs(ItemValues(*map(escape_glob, values))) if step.target_globs else (),
            deletes=deletes(values),
            renames=tuple([Rename(source(values), destination(values)) for source, destination in renames]),
            web_queries=tuple([WebQuery(query(values), fetch_top) for query, fetch_top in queries]),
            must_fail_without=mutation_target(values) if mutation_target else None,
        )
        yield _number_part(item_step, item.part, unnumbered(values)) if item.part else item_step


def _sample_items(items: Sequence[Item], share: float) -> set[Item] | None:
    """Return the items to audit, or None for all. Sampling by path hash keeps it stable across runs."""
    if share == 1:
        return None
    shuffled = sorted(items, key=lambda item: sha256(f"{item.path}{item.part}".encode()).digest())
    return set(shuffled[: math.ceil(round(share * len(items), 6))])


def _compile_paths(templates: Sequence[str]) -> Callable[[ItemValues], tuple[str, ...]]:
    if not any(map(has_placeholder, templates)):
        constant = tuple(templates)
        return lambda _: constant
    renderers = [compile_path(template) for template in templates]
    if len(renderers) == 1:
        return lambda values: (renderers[0](values),)
    return lambda values: tuple(dict.fromkeys([render(values) for render in renderers]))


def _compile_check(check: Check) -> Callable[[ItemValues], Check]:
    """Substitute into the already split arguments, so that a file name never becomes two."""
    arguments = {i: _compile_argument(word) for i, word in enumerate(check.argv) if has_placeholder(word)}
    if not arguments:
        return lambda _: check
    quoted = [shlex.quote(word) for word in check.argv]
    paths = _compile_paths(check.paths)

    def render_check(values: ItemValues) -> Check:
        argv, display = list(check.argv), quoted.copy()
        for index, argument in arguments.items():
            argv[index] = argument(values)
            display[index] = shlex.quote(argv[index])
        text = " ".join(display)
        return Check(tuple(argv), text, check.timeout, check.expect_fail, paths(values), check.text)

    return render_check


def _compile_argument(word: str) -> Callable[[ItemValues], str]:
    render = compile_text(word)
    if not word.startswith("{{"):
        return render
    return lambda values: f"./{text}" if (text := render(values)).startswith(_OPTION_PREFIXES) else text


def _number_part(step: Step, part: tuple[int, int], unnumbered: Sequence[str]) -> Step:
    """Add the part number to the `unnumbered` targets, and to the check arguments that name them."""
    numbered = {target: add_part_suffix(target, part[0]) for target in unnumbered}

    def number_argument(word: str) -> str:
        option, equals, path = word.partition("=") if word.startswith("-") else ("", "", word)
        is_target = posixpath.normpath(path) in numbered
        return option + equals + add_part_suffix(path, part[0]) if is_target else word

    def number_check(check: Check) -> Check:
        argv = tuple(map(number_argument, check.argv))
        paths = tuple(numbered.get(path, path) for path in check.paths)
        return replace(check, argv=argv, text=shlex.join(argv), paths=paths)

    return replace(
        step,
        key=f"{step.key}#{part[0]}",
        part=part,
        targets=tuple(numbered.get(target, target) for target in step.targets),
        checks=tuple(map(number_check, step.checks)),
    )
