"""Prints the classification of sample prompts, and the configuration errors that the hook suppresses."""

from crew.precheck.options import read_options
from crew.precheck.rules import Intake, classify_prompt

SAMPLES = (
    ("Write unit tests for all 80 modules under src/billing.", Intake.BULK),
    ("Prepare a research brief on KV cache eviction, with sources.", Intake.RESEARCH),
    ("Don't refactor all the modules; only fix the crash in main.py.", Intake.OTHER),
    ("Translate every page under docs/, and do it yourself.", Intake.REFUSED),
    ("/review refactor all the modules in this repository", Intake.COMMAND),
    ("test all files", Intake.SHORT),
    ("全モジュールに単体テストを追加して", Intake.BULK),
    ("量子化の手法を調べて、出典付きでまとめて", Intake.RESEARCH),
    ("全ファイルのリファクタリングはしないでください", Intake.OTHER),
)


def run_selftest() -> str:
    try:
        options = read_options()
    except (OSError, ValueError, TypeError) as error:
        return f"The hook is silent until your config or CREW_PRECHECK_* variables are fixed: {error}"
    lines = [] if options.enabled else ["The hook is off (precheck.enabled). Results if enabled:"]
    for prompt, expected in SAMPLES:
        intake = classify_prompt(prompt, options)
        suffix = "" if intake is expected else f"  (with default settings: {expected})"
        lines.append(f"{'advise' if intake.advises else 'silent'}  {intake:<18}  {prompt}{suffix}")
    return "\n".join(lines)
