"""Polling with a timeout."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(
    condition: Callable[[], T], timeout_seconds: float = math.inf, interval_seconds: float = 0.02
) -> T:
    """Call `condition` until it returns a true value or `timeout_seconds` pass. Return its last result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(interval_seconds)
    return result
