"""The time that `/fleet/v1` adds to the first token: python -m benchmarks.router

The same streamed call is sent alternately to a scripted server with no delay, and through a real
`crew serve`. Both clients reuse their connection, as the `openai` client does.
"""

import argparse
import statistics
import tempfile
import time

import httpx
import psutil

from tests.support.cli_harness import CliHarness, Machine
from tests.support.http_harness import run_server

WARM_UP_CALLS = 10
GOAL_MS = 5


def time_first_token(client: httpx.Client, url: str, body: dict[str, object]) -> tuple[float, bytes]:
    started, elapsed, received = time.perf_counter(), 0.0, b""
    with client.stream("POST", url, json=body) as response:
        for chunk in response.raise_for_status().iter_raw():
            received += chunk
            if not elapsed and b"Hello" in received:
                elapsed = time.perf_counter() - started
    assert elapsed, "the response contains no token"
    return 1000 * elapsed, received


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--prompt-chars", type=int, default=8000)
    options = parser.parse_args()
    messages = [{"role": "user", "content": "x" * options.prompt_chars}]
    body: dict[str, object] = {"model": "large", "messages": messages, "stream": True}
    direct, routed = [], []
    with tempfile.TemporaryDirectory() as root, Machine(root) as machine:
        cli = CliHarness(machine, root)
        cli.manager.reply = lambda call: "Hello there, " * 10
        with run_server(cli) as server:
            router = psutil.Process(server.pid)
            for number in range(WARM_UP_CALLS + options.calls):
                if number == WARM_UP_CALLS:
                    cpu_start = sum(router.cpu_times()[:2])
                direct_ms, sent = time_first_token(server.http, cli.manager.get_endpoint("openai"), body)
                routed_ms, received = time_first_token(server.http, "/fleet/v1/chat/completions", body)
                assert received == sent, "the router changed the bytes"
                direct.append(direct_ms)
                routed.append(routed_ms)
            cpu_ms = 1000 * (sum(router.cpu_times()[:2]) - cpu_start) / options.calls
    added = [routed_ms - direct_ms for direct_ms, routed_ms in zip(direct, routed, strict=True)]
    print(f"ms to the first token: {options.calls} calls, {options.prompt_chars} characters of prompt")
    print(f"{'':8}{'median':>8}{'p90':>8}{'p99':>8}")
    for name, times in (("direct", direct), ("routed", routed), ("added", added)):
        percentiles = statistics.quantiles(times[WARM_UP_CALLS:], n=100, method="inclusive")
        print(f"{name:8}{percentiles[49]:8.2f}{percentiles[89]:8.2f}{percentiles[98]:8.2f}")
    print(f"The goal is under {GOAL_MS} ms added. A whole call took {cpu_ms:.2f} ms of the router's CPU.")


if __name__ == "__main__":
    main()
