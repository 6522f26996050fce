"""Builds the failure of a check, and normalizes causes so that similar failures group together."""

import re
from pathlib import PurePosixPath

from crew.plan.step import Step
from crew.step.models import Failure, Gate
from crew.workspace.models import CheckResult

MAX_CAUSE_CHARS = 240
MIN_STEM_CHARS = 4  # a shorter one, such as `a` or `1`, is masked only as part of a longer name
_ERROR_LINE = re.compile(r"error|exception|fail|assert|not found|cannot|denied", re.IGNORECASE)
_SUMMARY_LINE = re.compile(r"^[=\s]*(\d+ (failed|passed|error)|FAILED \(|Found \d+ error)")
_LITERAL = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*"|\d[\d,.]*)""")


def build_check_failure(result: CheckResult) -> Failure:
    if result.exit_code is None:
        cause = f"`{result.command}` timed out after {result.seconds:.0f} s"
    elif result.exit_code == 0:
        cause = f"`{result.command}` passed, and was expected to fail"
    else:
        cause = f"`{result.command}` exited {result.exit_code}"
    output = "\n".join(filter(None, (result.output.rstrip(), result.sandbox_hint)))
    return Failure(Gate.CHECK, cause, output, result.command)


def normalize_cause(step: Step, failure: Failure) -> str:
    """Return the cause of `failure` with the paths, names and numbers specific to `step` masked."""
    cause, error_line = failure.cause, _find_error_line(failure.detail) if failure.gate is Gate.CHECK else ""
    check = next((check for check in step.checks if check.text == failure.command), None)
    if check and step.item:
        cause = cause.replace(check.text, check.as_written or check.text, 1)
    else:
        cause = _mask_names(step, cause)
    if failure.gate is not Gate.CHECK:
        cause = re.sub(r"(?<!\w)\d[\d,]*", "…", cause)
    error_line = _LITERAL.sub("…", _mask_names(step, error_line))
    return (f"{cause}: {error_line}" if error_line else cause)[:MAX_CAUSE_CHARS]


def _mask_names(step: Step, text: str) -> str:
    paths = {*step.targets, *filter(None, [step.item])}
    stems = {PurePosixPath(path).stem for path in paths} if step.item else set()
    for name in sorted(paths | stems, key=lambda name: (-len(name), name)):
        word = rf"(?<![^\W_]){re.escape(name)}(?![^\W_])"
        if name not in paths and len(name) < MIN_STEM_CHARS:
            word = rf"(?<=[/_.]){word}|{word}(?=[/_]|\.\w)"
        text = re.sub(word, "…", text)
    return text


def redact_cause(failure: Failure) -> str:
    """Return the cause without any quoted file or reply content, for logs and the Celery dashboard."""
    may_quote = failure.gate in (Gate.CONTEXT, Gate.REPLY, Gate.HARNESS)
    return failure.cause.partition(": ")[0] if may_quote else failure.cause


def _find_error_line(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip() and not _SUMMARY_LINE.match(line)]
    return next((line for line in reversed(lines) if _ERROR_LINE.search(line)), "")
