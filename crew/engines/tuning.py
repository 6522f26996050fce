"""Throughput measurement at a concurrency of 1, 2, 4 …, by the same method as automatic slots."""

import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from crew.engines.auto_slots import SAFE_WAIT_FRACTION, MeasurementRound, create_round, is_doubling_faster
from crew.engines.call import Message, Reply, Request

REPLY_TOKENS = 64
MAX_TUNING_SLOTS = 64

# Makes a call at the given concurrency. It may abort once the event is set.
TrialCall = Callable[[Request, int, threading.Event], Reply]

_SERVER_SETTINGS = {
    "Ollama": "start it with OLLAMA_NUM_PARALLEL={slots}",
    "llama.cpp": "start llama-server with --parallel {slots}, and raise --ctx-size with it",
    "vLLM": "start it with --max-num-seqs {slots} or more, and check that its KV cache is not full",
}
_DEFAULT_SETTING = "raise its concurrent request limit to {slots}"


@dataclass(frozen=True, slots=True)
class CurvePoint:
    slots: int
    tokens_a_second: float
    seconds_a_call: float
    longest_wait: float  # time to first byte
    pays: bool  # throughput is significantly higher than with half the slots


def measure_curve(
    call: TrialCall, *, timeout: float, max_slots: int, reply_tokens: int
) -> Iterator[CurvePoint]:
    """Yield a point per level, until throughput stops rising or the next level risks `timeout`."""
    numbers = itertools.count(1)

    def build_request() -> Request:
        # A unique prefix prevents prompt cache hits, which would inflate the result.
        prompt = f"{next(numbers)}. Count from one to five hundred in words."
        return Request((Message("user", prompt),), reply_tokens, temperature=0)

    slots, previous = 1, None
    while slots <= max_slots:
        measured = _measure_round(call, build_request, slots)
        is_faster = not previous or is_doubling_faster(measured, previous)
        rate = slots * measured.tokens / measured.seconds
        yield CurvePoint(slots, rate, measured.seconds / measured.size, measured.longest_wait, is_faster)
        if not is_faster or measured.wait_if_doubled >= SAFE_WAIT_FRACTION * timeout:
            return
        slots, previous = 2 * slots, measured


def _measure_round(call: TrialCall, build_request: Callable[[], Request], slots: int) -> MeasurementRound:
    """Measure one round, after a warm-up call per slot that loads the model and fills the queue."""
    measured, lock, stop = create_round(slots), threading.Lock(), threading.Event()
    errors: list[BaseException] = []

    def run_caller(_: int) -> None:
        try:
            call(build_request(), slots, stop)
            while measured.finished_count < measured.size and not stop.is_set():
                with lock:
                    is_sampled = measured.started_count < measured.size
                    measured.started_count += is_sampled
                reply = call(build_request(), slots, stop)
                with lock:
                    if is_sampled:
                        measured.add_reply(reply)
        except BaseException as error:
            errors.append(error)
            stop.set()

    with ThreadPoolExecutor(slots) as pool:
        try:
            list(pool.map(run_caller, range(slots)))
        finally:
            stop.set()
    if errors:
        raise errors[0]  # the later errors are aborts caused by the first
    return measured


def find_best_slots(points: list[CurvePoint]) -> int:
    return max(point.slots for point in points if point.pays)


def build_advice(
    points: list[CurvePoint], server: str, reported: int | None, configured: int | None
) -> list[str]:
    """Recommend server and config changes. `reported` is the server's own slot count."""
    best, last = find_best_slots(points), points[-1]
    setting = _SERVER_SETTINGS.get(server, _DEFAULT_SETTING).format(slots=max(4, 2 * best))
    if last.pays:
        lines = [f"Throughput was still gaining at {best} slots, where the measurement ended."]
    elif reported and reported >= last.slots:
        lines = [f"The server has {reported} slots, but its hardware saturates at {best}."]
    else:
        lines = [
            f"More than {best} at once gains nothing. If the server has free memory, {setting}; "
            "then tune again. If the curve stays the same, the hardware or the model is the limit."
        ]
    if configured and configured < best:
        lines.append(f'Its `slots` setting of {configured} limits throughput: set {best}, or "auto".')
    elif configured and configured > 2 * best and not last.pays:
        lines.append(f'Its `slots` setting of {configured} only makes calls queue: set {best}, or "auto".')
    return lines
