"""Measures the intake hook: its precision and recall on model-labelled prompts, and with --time its speed."""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from crew.precheck.options import Options
from crew.precheck.rules import classify_prompt

HOOK = Path(sys.executable).with_name("crew-precheck")


@dataclass(frozen=True)
class Case:
    language: str
    prompt: str
    expected: bool
    advised: bool


def read_cases() -> list[Case]:
    with Path(__file__).with_name("precheck_prompts.tsv").open(encoding="utf-8") as file:
        rows = csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        next(rows)
        return [
            Case(language, prompt, label == "advise", classify_prompt(prompt, Options()).advises)
            for language, label, prompt in rows
        ]


def print_accuracy(name: str, cases: list[Case]) -> None:
    hit_count = sum(case.expected and case.advised for case in cases)
    advised, expected = sum(case.advised for case in cases), sum(case.expected for case in cases)
    print(
        f"{name}: {len(cases)} prompts, precision {hit_count / advised:.0%} ({hit_count}/{advised}), "
        f"recall {hit_count / expected:.0%} ({hit_count}/{expected})"
    )


def print_speed(name: str, cases: list[Case]) -> None:
    """Time the installed hook from start to exit, with a config file present."""
    times_ms = []
    with tempfile.TemporaryDirectory() as home:
        Path(home, "config.toml").write_text("[precheck]\nenabled = true\n")
        for case in cases:
            event = json.dumps({"prompt": case.prompt}).encode()
            start = time.perf_counter()
            result = subprocess.run(
                HOOK, input=event, capture_output=True, env=os.environ | {"CREW_HOME": home}
            )
            times_ms.append((time.perf_counter() - start) * 1000)
            assert bool(result.stdout) == case.advised, case.prompt
    print(f"{name}: median {statistics.median(times_ms):.0f} ms, slowest {max(times_ms):.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", action="store_true", help="also time the installed command")
    parser.add_argument("--mistakes", action="store_true", help="list the prompts that it misclassifies")
    arguments = parser.parse_args()
    cases = read_cases()
    for language in ("en", "ja"):
        in_language = [case for case in cases if case.language == language]
        print_accuracy(language, in_language)
        if arguments.time:
            print_speed(language, in_language)
    print_accuracy("both", cases)
    for case in cases:
        if arguments.mistakes and case.expected != case.advised:
            print("missed  " if case.expected else "needless", case.prompt)


if __name__ == "__main__":
    main()
