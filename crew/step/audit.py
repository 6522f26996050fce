"""The audit stage: a second model reviews the whole change."""

from dataclasses import replace
from itertools import groupby

from crew.engines.call import Caller, Message, Request, build_object_schema
from crew.engines.reasoning import strip_reasoning
from crew.plan.step import Step
from crew.prompts import render_prompt
from crew.settings.schema import Engine
from crew.step.context_fit import send_first_fitting
from crew.step.flags import quote_flags
from crew.step.models import Attempt, Inputs, Ruling, Verdict
from crew.step.reply.feedback import summarize_output
from crew.step.reply.fences import FENCE_HELPERS, format_fenced
from crew.step.reply.file_types import get_fence_language
from crew.step.reply.parse import parse_json_reply
from crew.step.reply.stream import StreamMonitor
from crew.workspace.diff import format_unified_diff

# The issues come first, so that the verdict is written after its reasons.
VERDICT_SCHEMA = build_object_schema(
    issues={"type": "array", "items": {"type": "string"}},
    verdict={"type": "string", "enum": ["pass", "fail"]},
)
UNREADABLE = Verdict(False, ("The auditor's verdict could not be read, twice.",))


def call_auditor(
    step: Step, inputs: Inputs, attempt: Attempt, engine: Engine, call: Caller, *, file_char_budget: int
) -> Verdict:
    bare = replace(inputs, context=(), web=tuple(replace(source, page="") for source in inputs.web))
    variants = ((inputs, file_char_budget, False), (inputs, 0, False), (bare, 0, bare != inputs))
    prompts = (_render_prompt(step, attempt, *variant) for variant in variants)
    return send_first_fitting(
        (prompt for prompt, _ in groupby(prompts)),
        lambda prompt: _request_verdict(prompt, engine, call),
        "the change does not fit the auditor's window",
    )


def _request_verdict(prompt: str, engine: Engine, call: Caller) -> Verdict:
    system = Message("system", render_prompt("crew.step", "auditor.j2"))
    for reminder in ("", render_prompt("crew.step", "unreadable_verdict.j2")):
        messages = (system, Message("user", f"{prompt}\n{reminder}".strip()))
        request = Request(messages, engine.audit_max_tokens, engine.temperature, VERDICT_SCHEMA)
        monitor = StreamMonitor((), prompt)
        reply = call(request, monitor)
        if verdict := _read_verdict(strip_reasoning(reply.text, is_cut=reply.cut or monitor.looped)):
            return verdict
    return UNREADABLE


def _read_verdict(reply: str) -> Verdict | None:
    match parse_json_reply(reply):
        case {"verdict": "pass" | "fail" as word, "issues": list(issues)}:
            reasons = tuple(str(issue) for issue in issues)
            return Verdict(word == "pass", reasons or (() if word == "pass" else ("No reason given.",)))
    return None


def _render_prompt(step: Step, attempt: Attempt, inputs: Inputs, max_chars: int, abridged: bool) -> str:
    originals, files = inputs.original_texts, attempt.files or {}
    changes = {
        path: _format_change(path, originals.get(path), text, max_chars) for path, text in files.items()
    }
    flagged = quote_flags([flag for flag in attempt.flags if flag.ruling in (Ruling.AUDIT, Ruling.NAMED)])
    values = {"step": step, "inputs": inputs, "attempt": attempt, "changes": changes, "abridged": abridged}
    helpers = FENCE_HELPERS | {"summarize_output": summarize_output}
    return render_prompt("crew.step", "audit.j2", flagged=flagged, **values, **helpers)


def _format_change(path: str, before: str | None, after: str, max_chars: int) -> str:
    """Format the diff of `path` with at most `budget` characters of unchanged context lines."""
    if before is None:
        return f"{path} is new:\n{format_fenced(after, get_fence_language(path))}"
    if before == after:
        note = f" Its first {max_chars} characters:" if len(after) > max_chars else ""
        return f"{path} was left unchanged." + (
            f"{note}\n{format_fenced(after[:max_chars])}" if max_chars else ""
        )
    for context in (before.count("\n") + 1, 100, 30, 10, 3, 0):
        diff = format_unified_diff(path, before, after, context)
        if sum(len(line) for line in diff.split("\n") if line.startswith(" ")) <= max_chars:
            break
    return f"{path} was changed:\n{format_fenced(diff, 'diff')}"
