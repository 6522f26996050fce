"""`crew-precheck`, Claude Code's UserPromptSubmit hook. Its output is added to the director's context."""

import json
import sys
from contextlib import suppress

from crew.precheck.options import read_options
from crew.precheck.rules import classify_prompt


def main() -> None:
    # Exit code 2 would erase the user's prompt, so use no argument parser and suppress every exception.
    with suppress(Exception, KeyboardInterrupt):
        if text := _build_output(sys.argv[1:]):
            # Unbuffered: flushing to a closed pipe would raise again at interpreter exit.
            with open(sys.stdout.fileno(), "wb", buffering=0, closefd=False) as output:
                output.write(f"{text}\n".encode())


def _build_output(arguments: list[str]) -> str:
    if arguments == ["--selftest"]:
        from crew.precheck.selftest import run_selftest

        return run_selftest()
    if arguments or sys.stdin.isatty():
        return ""
    return _build_advice(json.loads(sys.stdin.buffer.read())["prompt"])


def _build_advice(prompt: str) -> str:
    options = read_options()
    if not options.enabled or not (intake := classify_prompt(prompt, options)).advises:
        return ""
    if options.llm_escalation:
        from crew.precheck.veto import is_vetoed_by_intern

        if is_vetoed_by_intern(prompt.strip()[: options.scan_chars], options.llm_timeout):
            return ""
    advice = options.advisory_hint or (
        f"LocalCrew: this looks like {intake} that local models could do. "
        "If a program can check the result, consider delegating it with crew_plan."
    )
    return " ".join(advice.split())
