"""Pins a worker's threads to one core, since passing the GIL between cores costs about as much as
their work. A worker's subprocesses get all cores."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_all_cores: set[int] = set()  # empty unless this process is pinned


def pin_to_core(seed: int, *, other: int | None = None) -> None:
    """Pin to the core that `seed` selects, or to another that `other` selects. Call before threading."""
    if sys.platform != "linux" or len(cores := sorted(os.sched_getaffinity(0))) < 2:
        return
    _all_cores.update(cores)
    core = cores.pop(seed % len(cores))
    _set_affinity({core if other is None else cores[other % len(cores)]})


@contextmanager
def use_all_cores() -> Iterator[None]:
    """Unpin this thread, and the threads and processes that it starts inside the block."""
    if sys.platform != "linux" or not _all_cores:
        yield
        return
    previous = os.sched_getaffinity(0)
    _set_affinity(_all_cores)
    try:
        yield
    finally:
        _set_affinity(previous)


def _set_affinity(cores: set[int]) -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # a container's cores may have changed
            os.sched_setaffinity(0, cores)
