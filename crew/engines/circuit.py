"""Circuit breaker for an engine. Immutable, so that any store can hold it."""

from dataclasses import dataclass, replace

FAILURES_TO_OPEN = 3
INITIAL_OPEN_SECONDS = 15.0
MAX_OPEN_SECONDS = 480.0


@dataclass(frozen=True, slots=True)
class Circuit:
    failures: int = 0  # consecutive
    pause: float = INITIAL_OPEN_SECONDS
    probe_at: float = 0
    probing: bool = False
    last_success: float | None = None

    @property
    def is_open(self) -> bool:
        return self.failures >= FAILURES_TO_OPEN

    def allows_call(self, now: float) -> bool:
        return not self.is_open or now >= self.probe_at

    def start_call(self, now: float) -> "Circuit":
        """Claim the probe if it is due. If its result is never recorded, the next is due after `pause`."""
        if not (self.is_open and self.allows_call(now)):
            return self
        pause = min(2 * self.pause, MAX_OPEN_SECONDS)
        return replace(self, pause=pause, probe_at=now + pause, probing=True)

    def record_success(self, now: float) -> "Circuit":
        return Circuit(last_success=now)

    def record_failure(self, now: float) -> "Circuit":
        if self.is_open and not self.probing:  # this call started before the circuit opened
            return replace(self, failures=self.failures + 1)
        return replace(self, failures=self.failures + 1, probe_at=now + self.pause, probing=False)
