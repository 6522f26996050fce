from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from crew.abort import AbortedError, AbortSignal
from crew.engines.call import Reply
from crew.engines.slots import SlotLimiter, get_hold_seconds
from crew.polling import wait_until


def use_slot(limiter, order, name, urgent=False, abort=None, limit=1):
    with limiter.acquire_slot(limit, urgent, abort or AbortSignal()):
        order.append(name)


def test_urgent_calls_go_first_then_fifo():
    limiter, order = SlotLimiter(), []
    with ThreadPoolExecutor(4) as pool, limiter.acquire_slot(1, False, AbortSignal()):
        for count, name in enumerate(["a", "audit 1", "b", "audit 2"], 1):
            pool.submit(use_slot, limiter, order, name, name.startswith("audit"))
            wait_until(lambda count=count: limiter.waiting == count)
    assert order == ["audit 1", "audit 2", "a", "b"]


def test_slot_acquires_lowest_free_number_and_is_released_on_error():
    limiter = SlotLimiter()
    with ExitStack() as stack:
        with pytest.raises(KeyError), limiter.acquire_slot(3, False, AbortSignal()):
            assert stack.enter_context(limiter.acquire_slot(3, False, AbortSignal())).number == 1
            raise KeyError
        assert [
            stack.enter_context(limiter.acquire_slot(3, False, AbortSignal())).number for _ in range(2)
        ] == [0, 2]
        assert (limiter.busy, limiter.limit) == (3, 3)
    assert limiter.busy == 0


def test_aborted_caller_holds_no_slot():
    limiter, order, abort = SlotLimiter(), [], AbortSignal()
    with ThreadPoolExecutor() as pool, limiter.acquire_slot(1, False, AbortSignal()):
        waiter = pool.submit(use_slot, limiter, order, "waiter", abort=abort)
        wait_until(lambda: limiter.waiting)
        abort.trigger()
        assert isinstance(waiter.exception(30), AbortedError)
    with pytest.raises(AbortedError):
        use_slot(limiter, order, "late", abort=abort)
    assert (order, limiter.busy, limiter.waiting) == ([], 0, 0)


def test_server_slot_count_overrides_only_automatic_limit():
    limiter, order = SlotLimiter(), []
    assert limiter.limit == 4
    limiter.set_server_slots(1)
    with ThreadPoolExecutor() as pool, limiter.acquire_slot(None, False, AbortSignal()):
        waiter = pool.submit(use_slot, limiter, order, "waiter", limit=None)
        wait_until(lambda: limiter.waiting)
        limiter.set_server_slots(2)
        waiter.result(30)
    use_slot(limiter, order, "set", limit=7)
    assert limiter.limit == 7


def test_automatic_limit_rises_only_when_saturated():
    limiter = SlotLimiter()

    def make_calls():
        for _ in range(8):
            with limiter.acquire_slot(None, False, AbortSignal()) as slot:
                slot.reply = Reply("", "m", reply_tokens=10, seconds=1)

    make_calls()
    assert limiter.limit == 4
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(limiter.acquire_slot(None, False, AbortSignal()))
        make_calls()
    assert limiter.limit == 8


@pytest.mark.parametrize(("timeout", "slot_limit"), [(300, 4), (30, 2)])
def test_automatic_limit_respects_shortest_timeout(timeout, slot_limit):
    limiter = SlotLimiter()
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(limiter.acquire_slot(None, False, AbortSignal(), timeout))
        with limiter.acquire_slot(None, False, AbortSignal(), 600) as slot:
            slot.reply = Reply("", "m", seconds=26, waited=25)
        assert limiter.limit == slot_limit


def test_rate_limit_burst_halves_automatic_limit_once():
    limiter = SlotLimiter()
    with ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(limiter.acquire_slot(None, False, AbortSignal()))
        limiter.record_overload()
        limiter.record_overload()
    assert limiter.limit == 2


def test_idle_slot_is_neither_busy_nor_reserved():
    limiter = SlotLimiter()
    with limiter.acquire_slot(3, False, AbortSignal()), limiter.acquire_idle_slot(3, 2, 1) as extra:
        with limiter.acquire_idle_slot(3, 2, 1) as reserved:
            assert extra and not reserved
        with limiter.acquire_slot(3, False, AbortSignal()), limiter.acquire_idle_slot(3, 0, 1) as busy:
            assert not busy
    assert limiter.busy == 0


@pytest.mark.parametrize(
    ("seconds", "waited", "expected"), [(1, 1, 0), (60, 0.4, 0), (10, 8, 0.5), (30, 4, 1), (200, 100, 2)]
)
def test_slot_is_held_only_after_slow_prefill(seconds, waited, expected):
    assert get_hold_seconds(Reply("", "m", seconds=seconds, waited=waited)) == expected


def test_retry_gets_held_slot_before_waiters(monkeypatch):
    monkeypatch.setattr("crew.engines.slots.get_hold_seconds", lambda reply: 30)
    limiter, order = SlotLimiter(), []
    with ThreadPoolExecutor() as pool:
        with limiter.acquire_slot(1, False, AbortSignal(), owner="a") as slot:
            pool.submit(use_slot, limiter, order, "b", urgent=True)
            wait_until(lambda: limiter.waiting)
            slot.reply = Reply("", "m")
            slot.may_be_retried = True
        with limiter.acquire_slot(1, True, AbortSignal(), owner="a") as slot:
            slot.reply = Reply("", "m")  # like its audit, after which the slot is not held
            order.append("a again")
    assert (order, limiter.busy) == (["a again", "b"], 0)


def test_held_slot_expires_without_retry():
    limiter, order = SlotLimiter(), []
    with limiter.acquire_slot(1, False, AbortSignal(), owner="a") as slot:
        slot.reply = Reply("", "m", seconds=5, waited=5)
        slot.may_be_retried = True
    assert limiter.busy == 1
    use_slot(limiter, order, "b")
    assert (order, limiter.busy) == (["b"], 0)
