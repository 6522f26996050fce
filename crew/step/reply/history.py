"""Renders the previous attempt and its failure for the prompt of a retry."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from crew.engines.reasoning import strip_reasoning
from crew.prompts import render_prompt
from crew.step.models import Attempt, Gate, Inputs, ReplyFormat, Ruling
from crew.step.reply.feedback import summarize_output
from crew.text import clip_middle
from crew.workspace.diff import format_unified_diff

MAX_REPLY_CHARS = 6000
MAX_CUT_REPLY_CHARS = 400
MAX_DETAIL_CHARS = 4000
SHORT_REPLY_CHARS = 1200


@dataclass(frozen=True, slots=True)
class History:
    text: str = ""
    shows_attempt: bool = False
    files: dict[str, str] = field(default_factory=dict)  # the last attempt's, shown instead of the originals


def build_histories(
    earlier: Sequence[Attempt], inputs: Inputs, form: ReplyFormat, *, hides_short_reply: bool = False
) -> list[History]:
    """Return descriptions of the last of `earlier`, from the longest to an empty one.

    With `hides_short_reply`, a short reply that failed a check is not shown.
    """
    if not earlier or not (failure := earlier[-1].failure):
        return [History()]
    *older, last = earlier
    failed_check = failure.gate is Gate.CHECK
    # Small models copy a short function that they are shown, and rewriting it costs no more.
    is_short = hides_short_reply and failed_check and len(last.reply) < SHORT_REPLY_CHARS
    detail = clip_middle(failure.detail, MAX_DETAIL_CHARS)
    if failed_check:
        detail = summarize_output(failure.detail, fill=not is_short)
    # A model would repeat a failed reply that it has already repeated, and would continue a loop.
    is_hidden = is_short or last.looped or _list_tokens(last) in map(_list_tokens, older)
    max_chars = MAX_CUT_REPLY_CHARS if last.cut else MAX_REPLY_CHARS
    reply = "" if is_hidden else clip_middle(_describe_attempt(last, inputs), max_chars)
    files = (last.files or {}) if reply and form.takes_edits else {}
    may_repeat = any(flag.ruling is Ruling.RETURNED for flag in last.flags)
    values = {"cause": failure.cause, "detail": detail, "may_repeat": may_repeat}
    render_retry = partial(render_prompt, "crew.step", "retry.j2", **values)
    with_reply = History(render_retry(reply=reply, is_applied=bool(files)), True, files)
    without_reply = History(render_retry(reply="", is_applied=False))
    return [*([with_reply] if reply else []), without_reply, History()]


def _list_tokens(attempt: Attempt) -> list[str]:
    return re.findall(r"\w+|\S", "".join(attempt.files.values()) if attempt.files else attempt.reply)


def _describe_attempt(attempt: Attempt, inputs: Inputs) -> str:
    """Return the reply, or the diff of a rewrite where that is much shorter."""
    if attempt.files and attempt.form in (ReplyFormat.WHOLE, ReplyFormat.ENVELOPE):
        originals = inputs.original_texts
        diff = "".join(format_unified_diff(p, originals.get(p), text, 1) for p, text in attempt.files.items())
        if len(diff) < len(attempt.reply) / 2:
            return diff or "(It changed nothing.)"
    return strip_reasoning(attempt.reply).strip()
