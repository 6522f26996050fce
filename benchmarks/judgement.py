"""The manager's two judgements on a real model: plans from short briefs, and verdicts on small changes.

    python -m benchmarks.judgement --ollama URL --model NAME [--kinds planner auditor] [--count 20]

A plan is valid if `crew plan` accepts it within its three attempts; its usefulness is not measured.
The auditor sees each change twice: correct, and with an injected defect that its check misses.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.judgement_cases import BRIEFS, CHANGES, PROJECT
from benchmarks.model_harness import make_engine, open_harness, parse_options, print_row, read_events
from crew.abort import AbortSignal
from crew.engines.call import EngineError
from crew.engines.client import request_completion
from crew.plan.step import Step
from crew.settings.schema import Manager, Run
from crew.step.audit import UNREADABLE, call_auditor
from crew.step.models import Attempt, Inputs, StepError
from crew.workspace.models import CheckResult, TextFile


def plan_brief(harness, number):
    workspace = harness.create_workspace(f"brief-{number + 1}", PROJECT | {"brief.md": BRIEFS[number] + "\n"})
    result = harness.run_crew(workspace, "plan", "--brief", "brief.md")
    return result.returncode == 0, read_events(workspace, "model_called")


def measure_planner(harness, pool, engine, count):
    plans = list(pool.map(partial(plan_brief, harness), range(min(count, len(BRIEFS)))))
    calls = [call for _, plan_calls in plans for call in plan_calls]
    return {
        "briefs": len(plans),
        "valid plans": sum(valid for valid, _ in plans),
        "at the first call": sum(valid and len(plan_calls) == 1 for valid, plan_calls in plans),
        "calls": len(calls),
        "cut at the token limit": sum(call["cut"] for call in calls),
    }


def make_source(signature, result):
    return f"def {signature}:\n    return {result}\n"


def is_assertion_true(source, assertion):
    """Return whether `assertion` is true after `source`. Both are this benchmark's own code."""
    try:
        exec(f"{source}assert {assertion}", {})
    except (AssertionError, NameError):
        return False
    return True


def audit_case(engine, case):
    (signature, task, before, good, faulty, assertion), is_good = case
    name, after = signature.partition("(")[0], make_source(signature, good if is_good else faulty)
    if is_assertion_true(after, assertion) != is_good:
        sys.exit(f"A change of {name} has the wrong label.")
    step = Step("1", 1, f"Fix {name}", f"Make {name} {task}.", ("lib.py",), ())
    inputs = Inputs(originals={"lib.py": TextFile("lib.py", make_source(signature, before), "")})
    attempt = Attempt(files={"lib.py": after}, checks=(CheckResult("python3 lib.py", True, 0, "", 0),))

    def call(request, watch=None):
        return request_completion(engine, request, key=None, abort=AbortSignal(), watch=watch)

    return call_auditor(step, inputs, attempt, engine, call, file_char_budget=Run().audit_file_char_budget)


def measure_auditor(harness, pool, engine, count):
    cases = [(change, is_good) for change in CHANGES[:count] for is_good in (True, False)]
    verdicts = list(pool.map(partial(audit_case, Manager(**engine)), cases))
    with (harness.root / "verdicts.jsonl").open("w") as file:
        for (change, is_good), verdict in zip(cases, verdicts, strict=True):
            record = {"function": change[0], "good": is_good}
            record |= {"passed": verdict.passed, "issues": verdict.issues}
            print(json.dumps(record), file=file)
    good, faulty = verdicts[::2], verdicts[1::2]
    return {
        "good changes passed": f"{sum(verdict.passed for verdict in good)}/{len(good)}",
        "faults failed": f"{sum(not v.passed and v != UNREADABLE for v in faulty)}/{len(faulty)}",
        "faults passed": sum(verdict.passed for verdict in faulty),
        "unreadable verdicts": verdicts.count(UNREADABLE),
    }


def main():
    kinds = {"auditor": measure_auditor, "planner": measure_planner}
    options = parse_options(__doc__, kinds, count=20, plan_tokens=320, verdict_tokens=96)
    limits = {"plan_max_tokens": options.plan_tokens, "audit_max_tokens": options.verdict_tokens}
    engine = make_engine(options, **limits)
    with open_harness(engine) as harness, ThreadPoolExecutor(options.slots) as pool:
        for kind in dict.fromkeys(options.kinds):
            started = time.monotonic()
            try:
                row = kinds[kind](harness, pool, engine, options.count)
            except (EngineError, StepError) as error:
                sys.exit(f"The {kind} could not be measured: {error}")
            print_row(row | {"seconds": round(time.monotonic() - started)}, heading=True)
            print()


if __name__ == "__main__":
    main()
