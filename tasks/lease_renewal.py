"""Renews the leases of this process, and aborts a stage whose lease is lost or whose run is stopping."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from crew.abort import AbortSignal

_renewers: dict[AbortSignal, Callable[[], bool]] = {}


@contextmanager
def keep_lease_renewed(renew: Callable[[], bool]) -> Iterator[AbortSignal]:
    abort = AbortSignal()
    _renewers[abort] = renew
    try:
        yield abort
    finally:
        del _renewers[abort]


def renew_leases() -> None:
    for abort, renew in _renewers.copy().items():
        if not renew():
            abort.trigger()
