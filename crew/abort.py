"""Cooperative cancellation of blocking work from another thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class AbortedError(Exception):
    """The work was aborted and has no result."""


class AbortSignal:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._interrupts: list[Callable[[], object]] = []
        self.is_triggered = False

    def trigger(self) -> None:
        with self._lock:
            self.is_triggered = True
            for interrupt in self._interrupts:
                interrupt()

    def raise_if_triggered(self) -> None:
        if self.is_triggered:
            raise AbortedError

    @contextmanager
    def interrupt_with(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Call `interrupt` on an abort during the block, and then raise AbortedError at its end."""
        with self._lock:
            self.raise_if_triggered()
            self._interrupts.append(interrupt)
        try:
            yield
        finally:
            with self._lock:
                self._interrupts.remove(interrupt)
            self.raise_if_triggered()
