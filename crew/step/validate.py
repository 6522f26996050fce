"""The validate stage: a reply becomes every target's whole new text, or feedback for the next attempt."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from crew.engines.reasoning import strip_reasoning
from crew.plan.step import Step
from crew.step.flags import Flagger, find_flag_failure
from crew.step.models import Attempt, Inputs, ReplyFormat, StepError
from crew.step.reply.definitions import merge_definitions
from crew.step.reply.document import read_document
from crew.step.reply.edits import Edit, apply_edits
from crew.step.reply.errors import FORMAT_ADVICE, ReplyError, validate_encodable
from crew.step.reply.excerpt import validate_hidden_functions
from crew.step.reply.guards import validate_content, validate_names, validate_not_empty
from crew.step.reply.mentions import Mentions
from crew.step.reply.parse import UNCHANGED, Answer, parse_reply
from crew.step.reply.stubs import find_named_stubs, restore_stub_docstring

Contents = dict[str, list[str | Edit]]


def validate_attempt(
    step: Step, inputs: Inputs, attempt: Attempt, earlier: Sequence[Attempt] = (), *, is_audited: bool = False
) -> Attempt:
    """Return `attempt` with its files and flags, and with a failure if the reply is rejected.

    `earlier` has the attempts already reported to the model. With `is_audited`, an auditor reviews this one.
    """
    mentions = Mentions.from_step(step, attempt.hint)
    flagger = Flagger(step, mentions, is_audited, [flag for other in earlier for flag in other.flags])
    before = inputs.original_texts
    try:
        reply = _extract_answer(attempt)
        if step.output_schema is not None:
            files = _read_document_reply(step, before, reply)
        else:
            expects_json = attempt.form in (ReplyFormat.ENVELOPE, ReplyFormat.EDITS)
            contents = _group_by_target(parse_reply(reply, step.targets, expects_json), step, inputs)
            base = earlier[-1] if earlier and attempt.shows_previous else None
            files, base_attempt = _build_files(step, inputs, attempt, contents, base, mentions)
            edited_paths = {path for path in contents if not _is_rewrite(contents[path])}
            flagger = replace(flagger, edited_paths=edited_paths, base_flags=base_attempt.flags)
    except StepError as error:
        return replace(attempt, failure=error.failure)
    flags = flagger.flag_changes(*_select_compared_texts(step, inputs.guarded_texts, files))
    return replace(attempt, files=files, flags=flags, failure=find_flag_failure(flags))


def _extract_answer(attempt: Attempt) -> str:
    if attempt.looped:
        raise ReplyError("the reply was cut off because it kept repeating itself", "Give a shorter reply.")
    if attempt.cut:
        raise ReplyError("the reply was cut at the token limit", "Give a shorter reply.")
    reply = strip_reasoning(attempt.reply).replace("\r\n", "\n")
    if not reply.strip():
        raise ReplyError("the reply is empty")
    return reply


def _read_document_reply(step: Step, before: dict[str, str], reply: str) -> dict[str, str]:
    (path,) = step.targets
    is_unchanged = reply.strip() == UNCHANGED and path in before
    document = read_document(before[path] if is_unchanged else reply, path, step.output_schema or {})
    return {path: before[path] if is_unchanged else validate_encodable(path, document)}


def _select_compared_texts(
    step: Step, before: dict[str, str], files: dict[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the texts to diff, with JSON documents normalized."""
    if step.output_schema is not None and before:
        with suppress(ValueError, RecursionError):
            old, new = (
                {p: json.dumps(json.loads(t), indent=1, ensure_ascii=False) for p, t in texts.items()}
                for texts in (before, files)
            )
            return old, new
    return before, files


def _group_by_target(answers: list[Answer], step: Step, inputs: Inputs) -> Contents:
    context = {file.path: file.text.strip() for file in inputs.context}
    contents: Contents = defaultdict(list)
    for answer in answers:
        path, content = answer.path, answer.content
        if path in context and isinstance(content, str) and content.strip() in (context[path], UNCHANGED):
            continue  # it only echoes what it was shown
        if path not in step.targets:
            raise ReplyError(f"{path} is not a target of this step", f"Write only {', '.join(step.targets)}.")
        if content not in contents[path]:
            contents[path].append(content)
    if missing := [path for path in step.targets if path not in contents]:
        raise ReplyError(f"the reply has no content for {', '.join(missing)}", FORMAT_ADVICE)
    return contents


def _is_rewrite(contents: list[str | Edit]) -> bool:
    return isinstance(contents[0], str) and contents[0].strip() != UNCHANGED


def _build_files(
    step: Step, inputs: Inputs, attempt: Attempt, contents: Contents, base: Attempt | None, mentions: Mentions
) -> tuple[dict[str, str], Attempt]:
    """Return the files, and the attempt that they are based on (an empty one for the originals).

    Edits apply to `base`, the attempt that the prompt showed; or to the originals, if only those match.
    """
    before = inputs.original_texts
    has_edits = any(isinstance(content, Edit) for versions in contents.values() for content in versions)
    candidates = [base] if base and base.files and (has_edits or attempt.form.takes_edits) else []
    errors = []
    for candidate in (*candidates, Attempt(files=before)):
        base_files = candidate.files or {}
        try:
            files = {p: _build_text(p, base_files.get(p), contents[p], attempt.form) for p in step.targets}
            break
        except StepError as error:
            errors.append(error)
    else:
        raise errors[0]
    for stub in find_named_stubs(inputs, mentions) if attempt.form is ReplyFormat.DEFINITIONS else ():
        files[stub.path] = restore_stub_docstring(stub, files[stub.path])
    for path, text in files.items():
        if text != before.get(path):
            validate_not_empty(path, text)
            validate_content(path, before.get(path), text)
            validate_names(path, before.get(path), text)
        if path in base_files and text != base_files[path] and _is_rewrite(contents[path]):
            validate_hidden_functions(path, base_files[path], text, mentions, attempt.extent)
    return files, candidate


def _build_text(path: str, before: str | None, contents: list[str | Edit], form: ReplyFormat) -> str:
    edits = [content for content in contents if isinstance(content, Edit)]
    texts = [content for content in contents if isinstance(content, str)]
    if len(texts) + bool(edits) > 1:
        raise ReplyError(f"the reply has more than one version of {path}", "Give it once.")
    if texts and texts[0].strip() == UNCHANGED:
        if before is None:
            raise ReplyError(f"{path} does not exist yet, so it cannot be {UNCHANGED}", "Write its content.")
        return before
    text = apply_edits(path, before or "", edits) if edits else texts[0].removeprefix("\ufeff")
    if before and texts and form in (ReplyFormat.DEFINITIONS, ReplyFormat.BLOCKS):
        # Asked for blocks, a model may give only the function that changes.
        validate_encodable(path, text)
        text = merge_definitions(path, before, text, is_requested=form is ReplyFormat.DEFINITIONS)
    needs_newline = before and before.endswith("\n") and text and not text.endswith("\n")
    return f"{text}\n" if needs_newline else text
