"""The generate stage: one call to the step's executor."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from crew.engines.call import Caller, Message, Request, get_retry_temperature
from crew.engines.reasoning import is_known_to_answer_directly
from crew.plan.step import Step
from crew.prompts import render_prompt
from crew.settings.schema import Engine
from crew.step.context_fit import send_first_fitting
from crew.step.models import Attempt, Extent, Inputs, ReplyFormat
from crew.step.reply.excerpt import make_excerpt
from crew.step.reply.fences import FENCE_HELPERS
from crew.step.reply.file_types import get_fence_language
from crew.step.reply.formats import build_reply_schema, choose_format
from crew.step.reply.history import History, build_histories
from crew.step.reply.mentions import Mentions
from crew.step.reply.stream import StreamMonitor
from crew.step.reply.stubs import Stub, find_named_stubs, strip_stub_docstrings
from crew.syntax.statements import list_definitions
from crew.workspace.models import TextFile


@dataclass(frozen=True, slots=True)
class _PromptVariant:
    """What one prompt shows of the targets and of the previous attempt."""

    inputs: Inputs
    history: History
    extent: Extent = Extent.WHOLE
    excerpted_paths: frozenset[str] = frozenset()


def call_executor(
    step: Step,
    inputs: Inputs,
    earlier: Sequence[Attempt],
    engine: Engine,
    call: Caller,
    *,
    hint: str = "",
    sample: int = 0,
    char_budget: int = 0,
) -> Attempt:
    """Request one attempt. Targets over `char_budget` characters are shown as excerpts at first."""
    mentions = Mentions.from_step(step, hint)
    form = choose_format(step, inputs, earlier, mentions, engine)
    stubs = find_named_stubs(inputs, mentions) if form is ReplyFormat.DEFINITIONS else []
    temperature = get_retry_temperature(engine.temperature, len(earlier) + sample)
    # A file may really be repetitive, so a step is stopped for looping only once.
    stop_loops = not any(attempt.looped for attempt in earlier)

    def request_attempt(variant: _PromptVariant) -> Attempt:
        messages = _build_messages(step, variant, form, stubs, hint)
        is_direct = is_known_to_answer_directly(engine.endpoint, engine.model)
        prompt, schema = messages[-1].content, build_reply_schema(form, step)
        monitor = StreamMonitor(step.targets, prompt, stop_loops=stop_loops, is_direct=is_direct)
        request = Request(messages, engine.get_max_reply_tokens(step.executor), temperature, schema)
        reply = call(request, monitor)
        return Attempt(
            reply.text,
            reply.cut or monitor.looped,
            model=reply.model,
            form=form,
            extent=variant.extent,
            looped=monitor.looped,
            hint=hint,
            shows_previous=variant.history.shows_attempt,
        )

    histories = build_histories(earlier, inputs, form, hides_short_reply=bool(stubs))
    is_long = 0 < char_budget < sum(len(file.text) for file in inputs.originals.values())
    starts_with_excerpt = is_long and not earlier
    extents = list(Extent)[starts_with_excerpt:] if form.takes_edits else [Extent.WHOLE]
    variants = _list_variants(inputs, histories, extents, mentions)
    return send_first_fitting(variants, request_attempt, "the prompt does not fit the model's window")


def _list_variants(
    inputs: Inputs, histories: Sequence[History], extents: Sequence[Extent], mentions: Mentions
) -> Iterator[_PromptVariant]:
    """Yield distinct variants from the longest to the shortest."""
    sizes = [(histories[0], extent) for extent in extents]
    sizes += [(history, extents[-1]) for history in histories[1:]]
    previous = None
    for history, extent in sizes:
        files = inputs.originals | {path: TextFile(path, text, "") for path, text in history.files.items()}
        texts = {path: make_excerpt(path, file.text, mentions, extent) for path, file in files.items()}
        if previous != (previous := (history, texts)):
            excerpts = {path: replace(file, text=texts[path]) for path, file in files.items()}
            shown = replace(inputs, originals=excerpts)
            excerpted_paths = frozenset(path for path in files if texts[path] != files[path].text)
            yield _PromptVariant(shown, history, extent if excerpted_paths else Extent.WHOLE, excerpted_paths)


def _build_messages(
    step: Step, variant: _PromptVariant, form: ReplyFormat, stubs: list[Stub], hint: str
) -> tuple[Message, ...]:
    inputs = variant.inputs
    definitions = (d for file in inputs.originals.values() for d in list_definitions(file.path, file.text))
    task = render_prompt(
        "crew.step",
        "generate.j2",
        step=step,
        inputs=strip_stub_docstrings(inputs, stubs),
        partial=variant.excerpted_paths,
        form=form,
        history=variant.history.text,
        hint=hint,
        schema=json.dumps(step.output_schema, ensure_ascii=False),
        writes_markdown="markdown" in map(get_fence_language, step.targets),
        stubs=stubs,
        has_methods=form is ReplyFormat.DEFINITIONS and any(d.members for d in definitions),
        **FENCE_HELPERS,
    )
    system = Message("system", render_prompt("crew.step", "executor.j2"))
    has_example = any(stub.docstring for stub in stubs)
    return system, *(_build_example() if has_example else ()), Message("user", task.strip())


def _build_example() -> tuple[Message, Message]:
    """Build an example exchange without a docstring, which small models follow better than a rule."""
    task, reply = (render_prompt("crew.step", f"example_{part}.j2") for part in ("task", "reply"))
    return Message("user", task), Message("assistant", reply)
