"""Concurrency limit and priority queue for the calls to one host."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from crew.abort import AbortSignal
from crew.engines.auto_slots import AutoSlots, CallSample
from crew.engines.call import Reply

DEFAULT_TIMEOUT = 300
MIN_HOLD_SECONDS, MAX_HOLD_SECONDS = 0.25, 2.0  # no retry arrives sooner than the minimum


def get_hold_seconds(reply: Reply) -> float:
    """Return how long to hold an idle slot for a retry, bounded by the call's and the prefill's time."""
    seconds = min(reply.seconds / 20, reply.waited / 4, MAX_HOLD_SECONDS)
    return seconds if seconds >= MIN_HOLD_SECONDS else 0


@dataclass(slots=True)
class Slot:
    number: int
    reply: Reply | None = None  # set after a successful call, as a sample for the adaptive limit
    may_be_retried: bool = False  # if so, the slot is held briefly after a slow call


@dataclass(slots=True, eq=False)
class _SlotRequest:
    limit: int | None
    timeout: float
    wakeup: threading.Event = field(default_factory=threading.Event)
    slot: Slot | None = None
    sample: CallSample | None = None
    start_time: float = 0
    is_extra: bool = False
    held_for: str = ""  # the owner for whom the slot is held after the call


class SlotLimiter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._auto = AutoSlots(DEFAULT_TIMEOUT)
        self._urgent: deque[_SlotRequest] = deque()
        self._normal: deque[_SlotRequest] = deque()
        self._holders: dict[int, _SlotRequest] = {}
        self._requested_limit: int | None = None
        self._server_slots: int | None = None

    @property
    def limit(self) -> int:
        """The limit that applied to the latest caller."""
        return self._resolve_limit(self._requested_limit)

    @property
    def auto_limit(self) -> int:
        return self._resolve_limit(None)

    @property
    def busy(self) -> int:
        return len(self._holders)

    @property
    def waiting(self) -> int:
        return len(self._urgent) + len(self._normal)

    def set_server_slots(self, slots: int | None) -> None:
        """Set the slot count that the server reports, which overrides the adaptive limit."""
        with self._lock:
            self._server_slots = slots
            self._grant_waiters()

    def record_overload(self) -> None:
        """Back off after a rate limit. Rejected calls do not show in the measured throughput."""
        with self._lock:
            self._auto.back_off(self.busy)

    @contextmanager
    def acquire_slot(
        self,
        limit: int | None,
        urgent: bool,
        abort: AbortSignal,
        timeout: float = DEFAULT_TIMEOUT,
        owner: str = "",
    ) -> Iterator[Slot]:
        """Wait for a slot. With `limit` None, the limit adapts and keeps waits well below `timeout`.

        A slot that is held after its call goes to the next call with the same `owner`.
        """
        request, queue = _SlotRequest(limit, timeout), self._urgent if urgent else self._normal
        with self._lock:
            self._requested_limit = limit
            if owner and self._reclaim_held_slot(owner):
                self._grant_slot(request)
            else:
                queue.append(request)
                self._grant_waiters()
        try:
            with abort.interrupt_with(request.wakeup.set):
                request.wakeup.wait()
            assert request.slot
            yield request.slot
        finally:
            with self._lock:
                if request.slot:
                    self._release_slot(request, request.slot)
                    self._hold_for_retry(request, request.slot, owner)
                else:
                    queue.remove(request)
                self._grant_waiters()

    @contextmanager
    def acquire_idle_slot(self, limit: int | None, reserved: int, timeout: float) -> Iterator[Slot | None]:
        """Yield a slot if one is free beyond `reserved` and no caller is waiting; otherwise None."""
        request = _SlotRequest(limit, timeout, is_extra=True)
        with self._lock:
            extra_count = sum(holder.is_extra for holder in self._holders.values())
            if not self.waiting and max(self.busy, reserved + extra_count) < self._resolve_limit(limit):
                self._grant_slot(request)
        try:
            yield request.slot
        finally:
            if request.slot:
                with self._lock:
                    self._release_slot(request, request.slot)
                    self._grant_waiters()

    def _resolve_limit(self, requested_limit: int | None) -> int:
        return requested_limit or self._server_slots or self._auto.limit

    def _grant_waiters(self) -> None:
        while (queue := self._urgent or self._normal) and self.busy < self._resolve_limit(queue[0].limit):
            self._grant_slot(queue.popleft())

    def _grant_slot(self, request: _SlotRequest) -> None:
        request.slot = Slot(next(n for n in itertools.count() if n not in self._holders))
        self._holders[request.slot.number] = request
        if not (request.limit or self._server_slots):
            request.sample, request.start_time = self._auto.start_call(self.busy), time.monotonic()
        request.wakeup.set()

    def _release_slot(self, request: _SlotRequest, slot: Slot) -> None:
        self._auto.timeout = min(holder.timeout for holder in self._holders.values())
        del self._holders[slot.number]
        if request.sample and slot.reply:
            self._auto.record_success(request.sample, slot.reply)
        elif request.sample:
            self._auto.record_failure(request.sample, time.monotonic() - request.start_time)

    def _hold_for_retry(self, request: _SlotRequest, slot: Slot, owner: str) -> None:
        if owner and slot.may_be_retried and slot.reply and (seconds := get_hold_seconds(slot.reply)):
            request.held_for, self._holders[slot.number] = owner, request
            timer = threading.Timer(seconds, self._expire_hold, (request, slot))
            timer.daemon = True
            timer.start()

    def _reclaim_held_slot(self, owner: str) -> bool:
        for number, request in self._holders.items():
            if request.held_for == owner:
                del self._holders[number]
                return True
        return False

    def _expire_hold(self, request: _SlotRequest, slot: Slot) -> None:
        with self._lock:
            if self._holders.get(slot.number) is request:
                del self._holders[slot.number]
                self._grant_waiters()
