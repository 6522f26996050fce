"""Right results per minute through the `crew` command, on the brief templates' jobs and a long file's edit.

    python -m benchmarks.results --ollama URL --model NAME [--kinds tests long] [--count 6]

Each kind is one unaudited run, timed as a whole, of 8 jobs at most (10 for extract). A result is right
if its step is done and it passes a hidden check, stricter than its own checks. Load the model first.
"""

import json
import sys
import time
from itertools import islice
from urllib.parse import parse_qs, urlsplit

from benchmarks.model_harness import (
    make_engine,
    open_harness,
    parse_options,
    print_row,
    read_done_keys,
    read_events,
)
from benchmarks.result_jobs import KINDS, get_search_results, make_long_module
from crew.abort import AbortSignal
from crew.engines.call import CHARS_PER_TOKEN
from crew.environment import capture_environment
from crew.sandbox import open_sandbox
from crew.settings.schema import Settings
from tests.support.loopback_site import make_page, run_site


def send_search_results(request):
    (query,) = parse_qs(urlsplit(request.path).query)["q"]
    make_page(json.dumps({"results": get_search_results(query)}), "application/json")(request)


def is_correct(workspace, job):
    """Run the hidden check of `job`. It executes model output, so it runs in the sandbox."""
    settings = Settings()
    with open_sandbox(workspace, (), settings.checks, capture_environment(settings)) as view:
        return view.run(["python3", "-c", job.hidden_check], timeout=60, abort=AbortSignal()).exit_code == 0


def measure_kind(harness, kind, count):
    jobs = {str(number): job for number, job in enumerate(islice(KINDS[kind](), count), 1)}
    plan = {"task": kind, "steps": [{"id": int(key)} | job.step for key, job in jobs.items()]}
    files = {path: text for job in jobs.values() for path, text in job.files.items()}
    workspace = harness.create_workspace(kind, files | {"plan.json": json.dumps(plan, indent=1)})
    started = time.monotonic()
    result = harness.run_crew(workspace, "run", "--keep-going", "--no-audit")
    seconds = time.monotonic() - started
    if not (calls := read_events(workspace, "model_called")):
        sys.exit(result.stdout)
    done = read_done_keys(workspace)
    correct = [key for key in done if is_correct(workspace, jobs[key])]
    row = {
        "kind": kind,
        "jobs": len(jobs),
        "done": len(done),
        "right": len(correct),
        "seconds": round(seconds, 1),
        "right per minute": round(len(correct) * 60 / seconds, 1),
        "calls": len(calls),
        "tokens read": sum(call["prompt_tokens"] for call in calls),
        "tokens written": sum(call["reply_tokens"] for call in calls),
    }
    return row, [sum(call["reply_tokens"] for call in calls if call["step"] == key) for key in correct]


def main():
    options = parse_options(__doc__, KINDS, count=6, reply_tokens=256, samples=1)
    engine = make_engine(options, max_tokens=options.reply_tokens)
    run = {"ledger": "", "samples": options.samples}
    reply_tokens = {}
    with run_site() as site, open_harness(engine, run=run, searxng={"endpoint": site.url + "/q"}) as harness:
        site.pages["/q"] = send_search_results
        for kind in dict.fromkeys(options.kinds):
            row, reply_tokens[kind] = measure_kind(harness, kind, options.count)
            print_row(row, heading=len(reply_tokens) == 1)
    if edits := reply_tokens.get("long"):
        rewrite_tokens = len(make_long_module()) // CHARS_PER_TOKEN
        print(
            f"\nThe costliest right edit of a 1,500-line file wrote {max(edits)} tokens in all: "
            f"{max(edits) / rewrite_tokens:.1%} of a rewrite (an estimated {rewrite_tokens:,})."
        )


if __name__ == "__main__":
    main()
