"""Throughput and remaining time of a run, estimated from its latest events."""

import time
from collections import deque

from crew.workflow.events import Event, ModelCalled, StepsEnded

WINDOW_SIZE = 200  # number of recent calls, and of recent steps, in the estimate


class ThroughputEstimator:
    def __init__(self) -> None:
        self._start_time = time.time()
        self._calls: deque[tuple[float, int]] = deque(maxlen=WINDOW_SIZE)
        self._end_times: deque[float] = deque(maxlen=WINDOW_SIZE)

    def add_event(self, event: Event) -> None:
        if isinstance(event, ModelCalled):
            self._calls.append((event.at - event.seconds, event.reply_tokens))
        elif isinstance(event, StepsEnded):
            self._end_times.extend(event.at for outcome in event.outcomes.values() if outcome.attempts)

    def get_tokens_per_second(self) -> float:
        if not self._calls:
            return 0
        return sum(tokens for _, tokens in self._calls) / max(time.time() - min(self._calls)[0], 0.1)

    def estimate_seconds(self, step_count: int) -> float | None:
        if not self._end_times:
            return None
        window_start = self._end_times[0] if len(self._end_times) == WINDOW_SIZE else self._start_time
        return step_count * max(time.time() - window_start, 0) / len(self._end_times)
