from hypothesis import given
from hypothesis import strategies as st

from crew.engines.circuit import MAX_OPEN_SECONDS, Circuit

OPEN_CIRCUIT = Circuit().record_failure(0).record_failure(0).record_failure(0)


def test_probe_interval_doubles():
    circuit, now = OPEN_CIRCUIT, 0
    for pause in (15, 30, 60, 120, 240, 480, 480):
        assert not circuit.allows_call(now + pause - 0.1)
        now += pause
        assert circuit.allows_call(now)
        circuit = circuit.start_call(now).record_failure(now + 1)
        now += 1
    assert circuit.record_success(now) == Circuit(last_success=now)


def test_failures_from_before_opening_do_not_delay_probe():
    assert OPEN_CIRCUIT.record_failure(10).start_call(11).record_failure(14).allows_call(15)


@given(
    st.lists(
        st.tuples(st.sampled_from(["start_call", "record_failure", "record_success"]), st.integers(0, 100))
    )
)
def test_invariants_hold_for_any_history(events):
    circuit, now, consecutive_failures, last_success = Circuit(), 0, 0, None
    for event, gap in events:
        now += gap
        circuit = getattr(circuit, event)(now)
        if event == "record_success":
            consecutive_failures, last_success = 0, now
        consecutive_failures += event == "record_failure"
        assert (circuit.is_open, circuit.last_success) == (consecutive_failures >= 3, last_success)
        assert circuit.start_call(now).allows_call(now) != circuit.is_open, "one probe at a time"
        assert circuit.allows_call(now + MAX_OPEN_SECONDS), "a lost probe never shuts it for good"
