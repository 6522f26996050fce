"""The delay before a failed engine call is repeated."""

from crew.engines.call import ErrorKind

MAX_BACKOFF_SECONDS = 60


def compute_backoff_seconds(kind: ErrorKind, retry_count: int, retry_after: float | None = None) -> float:
    """Return the delay after an error of `kind`. `retry_after` is the server's Retry-After header."""
    if kind is ErrorKind.RATE_LIMITED:
        return min(retry_after or 2.0**retry_count, MAX_BACKOFF_SECONDS)
    return 0.01 if kind.is_permanent else min(3.0**retry_count / 2, MAX_BACKOFF_SECONDS)
