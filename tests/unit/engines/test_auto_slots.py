"""The adaptive limit against simulated FIFO servers, in simulated time."""

import heapq
import random
import statistics
from dataclasses import dataclass

import pytest

from crew.engines.auto_slots import AutoSlots
from crew.engines.call import Reply

SEEDS = range(10)


def draw_streamed_call(draw):
    """Return seconds, tokens, and the fraction of the seconds before the first byte."""
    tokens = min(draw.lognormvariate(5, 0.8), 1000)
    return (0.1 + tokens / 200) * draw.uniform(0.8, 1.2), int(tokens), 0.05


def draw_buffered_call(draw):
    return draw.uniform(0.5, 1.5), 5, 1


@dataclass
class Outcome:
    of_limit: float
    limits: list  # as each call ended
    longest_wait: float


def simulate_run(slots, work, seed, calls=1500, scale=1, auto=None):
    draw, auto = random.Random(seed), auto or AutoSlots(timeout=300)
    free_at, in_flight, limits = [0.0] * slots, [], []
    now = busy_seconds = longest_wait = sent = 0
    while len(limits) < calls:
        while len(in_flight) < auto.limit and sent < calls:
            seconds, tokens, prefill_fraction = work(draw)
            seconds *= scale
            start = max(now, free_at[0])
            heapq.heapreplace(free_at, start + seconds)
            queued = start - now
            reply = Reply("", "m", False, 200, tokens, queued + seconds, queued + prefill_fraction * seconds)
            sent, busy_seconds, longest_wait = (
                sent + 1,
                busy_seconds + seconds,
                max(longest_wait, reply.waited),
            )
            heapq.heappush(in_flight, (start + seconds, sent, auto.start_call(len(in_flight) + 1), reply))
        now, _, sample, reply = heapq.heappop(in_flight)
        auto.record_success(sample, reply)
        limits.append(auto.limit)
    return Outcome(busy_seconds / slots / now, limits, longest_wait)


@pytest.mark.parametrize("work", [draw_streamed_call, draw_buffered_call])
@pytest.mark.parametrize("slots", [1, 4, 6, 32])
def test_long_run_saturates_server_with_short_queue(slots, work):
    for seed in SEEDS:
        outcome = simulate_run(slots, work, seed, calls=max(1000, 100 * slots))
        assert outcome.of_limit >= 0.85
        assert statistics.median(outcome.limits) <= 4 * slots


@pytest.mark.parametrize("work", [draw_streamed_call, draw_buffered_call])
def test_limit_reaches_large_server_capacity_quickly(work):
    assert statistics.median(simulate_run(32, work, seed, 400).limits.index(32) for seed in SEEDS) < 100


@pytest.mark.parametrize("work", [draw_streamed_call, draw_buffered_call])
@pytest.mark.parametrize("seconds", [5, 15, 25])
def test_slow_single_slot_never_times_out(work, seconds):
    assert max(simulate_run(1, work, seed, 500, seconds).longest_wait for seed in SEEDS) < 300


def test_long_streamed_replies_do_not_lower_limit():
    assert simulate_run(4, lambda draw: (280, 8000, 0.01), seed=0, calls=200).of_limit >= 0.85


def test_limit_follows_server_that_gains_slots():
    auto = AutoSlots(timeout=300)
    simulate_run(1, draw_buffered_call, 0, auto=auto)
    assert simulate_run(16, draw_buffered_call, 0, auto=auto).limits[-1] >= 16


def test_timeout_burst_halves_limit_once():
    auto = AutoSlots(timeout=300)
    for sample in [auto.start_call(concurrency) for concurrency in (3, 4, 4)]:
        auto.record_failure(sample, 300)
    assert auto.limit == 2


def test_failed_calls_do_not_stall_round():
    auto = AutoSlots(timeout=300)
    for _ in range(8):
        auto.record_failure(auto.start_call(4), 0.1)
        auto.record_success(auto.start_call(4), Reply("", "m", seconds=1))
    assert auto.limit == 8
