import threading

import pytest

from crew.engines.call import EngineError, ErrorKind, Reply
from crew.engines.tuning import build_advice, find_best_slots, measure_curve


def make_server(slots, seconds=1):
    """Simulate a server that queues the calls beyond its `slots`."""

    def send_request(request, concurrency, stop):
        batch_count = max(1, concurrency / slots)
        return Reply(
            "", "m", reply_tokens=49, seconds=seconds * batch_count, waited=seconds * (batch_count - 1)
        )

    return send_request


def measure_points(send_request, max_slots=64):
    return list(measure_curve(send_request, timeout=300, max_slots=max_slots, reply_tokens=49))


@pytest.mark.parametrize(("slots", "best"), [(1, 1), (4, 4), (6, 8), (32, 32)])
def test_curve_ends_one_level_past_server_limit(slots, best):
    points = measure_points(make_server(slots))
    assert (find_best_slots(points), points[-1].slots) == (best, 2 * best)
    assert points[-1].tokens_a_second == pytest.approx(50 * slots)


def test_curve_ends_before_timeout_risk():
    assert [point.slots for point in measure_points(make_server(1, seconds=140))] == [1]


def test_failed_call_raises_original_error():
    first = threading.Lock()

    def send_request(request, concurrency, stop):
        if concurrency == 1:
            return Reply("", "m", seconds=1)
        if first.acquire(blocking=False):
            raise EngineError(ErrorKind.RATE_LIMITED, "slow down")
        stop.wait(60)
        raise EngineError(ErrorKind.UNREACHABLE, "aborted")

    with pytest.raises(EngineError, match="slow down"):
        measure_points(send_request)


@pytest.mark.parametrize(
    ("slots", "server", "reported", "configured", "expected"),
    [
        (1, "Ollama", None, None, "OLLAMA_NUM_PARALLEL=4"),
        (4, "llama.cpp", 4, None, "--parallel 8"),
        (2, "llama.cpp", 8, None, "hardware saturates at 2"),
        (16, "vLLM", None, 4, "of 4 limits throughput: set 16"),
        (1, "Ollama", None, 8, "of 8 only makes calls queue"),
        (100, "vLLM", None, None, "still gaining at 64"),
    ],
)
def test_advice_names_server_setting(slots, server, reported, configured, expected):
    assert expected in " ".join(
        build_advice(measure_points(make_server(slots)), server, reported, configured)
    )
