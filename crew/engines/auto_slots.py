"""Adaptive concurrency limit for a server that does not report its slot count.

The limit moves between powers of two. Each level is measured in rounds of calls that started with all slots
busy, and is kept only while its throughput exceeds the level below by `MIN_THROUGHPUT_GAIN`.
"""

from collections import defaultdict
from dataclasses import dataclass

from crew.engines.call import Reply

INITIAL_SLOTS = 4
MAX_SLOTS = 256
MIN_THROUGHPUT_GAIN = 1.12
MIN_ROUND_SIZE = 8
DECAY = 0.7  # the weight of a level's earlier rounds
MAX_PROBE_INTERVAL = 32  # rounds between two probes of the level above
SAFE_WAIT_FRACTION, RISKY_WAIT_FRACTION = 0.45, 0.65  # time to first byte, as fractions of the timeout
PROMPT_TOKEN_COST = 0.05  # relative to a reply token


@dataclass(slots=True)
class MeasurementRound:
    """A fixed set of calls. Measuring the first calls to finish would be biased towards short ones."""

    size: int
    started_count: int = 0
    finished_count: int = 0
    tokens: float = 0
    seconds: float = 0
    longest_wait: float = 0

    def add_reply(self, reply: Reply) -> None:
        self.finished_count += 1
        self.tokens += 1 + reply.reply_tokens + PROMPT_TOKEN_COST * reply.prompt_tokens
        self.seconds += reply.seconds
        self.longest_wait = max(self.longest_wait, reply.waited)

    @property
    def wait_if_doubled(self) -> float:
        """On a saturated server, twice the concurrency adds one call's duration to the wait."""
        return self.longest_wait + self.seconds / self.size


def create_round(slot_limit: int) -> MeasurementRound:
    return MeasurementRound(max(MIN_ROUND_SIZE, slot_limit // 2))


def is_doubling_faster(upper: MeasurementRound, lower: MeasurementRound) -> bool:
    """Compare the throughput of `upper` with that of `lower`, measured at half the concurrency."""
    return 2 * upper.tokens * lower.seconds > MIN_THROUGHPUT_GAIN * lower.tokens * upper.seconds


@dataclass(frozen=True, slots=True)
class CallSample:
    concurrency: int  # calls in flight when this call started, including it
    round: MeasurementRound | None


@dataclass(slots=True)
class _LevelStats(MeasurementRound):
    """The decayed totals of all rounds at one limit."""

    size: int = 0
    round_count: int = 0
    last_round: int = 0


class AutoSlots:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.limit = INITIAL_SLOTS
        self._levels: dict[int, _LevelStats] = defaultdict(_LevelStats)
        self._round_count = 0
        self._round = create_round(INITIAL_SLOTS)

    def start_call(self, concurrency: int) -> CallSample:
        if concurrency != self.limit or self._round.started_count == self._round.size:
            return CallSample(concurrency, None)
        self._round.started_count += 1
        return CallSample(concurrency, self._round)

    def record_success(self, sample: CallSample, reply: Reply) -> None:
        self._back_off_near_timeout(sample, reply.waited)
        round_ = sample.round
        if round_ is not self._round:
            return
        round_.add_reply(reply)
        if round_.finished_count == round_.size:
            self._record_round(round_)
            self._set_limit(self._choose_next_limit(round_))

    def record_failure(self, sample: CallSample, seconds: float) -> None:
        self._back_off_near_timeout(sample, seconds)
        if sample.round:
            sample.round.started_count -= 1

    def back_off(self, concurrency: int) -> None:
        """Halve the limit, once per burst of calls that started under it."""
        if 0 < self.limit // 2 < concurrency <= self.limit:
            self._set_limit(self.limit // 2)

    def _predict_doubled_wait(self, round_: MeasurementRound) -> float:
        above = self._levels[2 * self.limit]
        is_recent = above.round_count and above.last_round == self._round_count - 1
        return above.longest_wait if is_recent else round_.wait_if_doubled

    def _back_off_near_timeout(self, sample: CallSample, waited: float) -> None:
        if waited > RISKY_WAIT_FRACTION * self.timeout:
            self.back_off(sample.concurrency)

    def _set_limit(self, slot_limit: int) -> None:
        self.limit = slot_limit
        self._round = create_round(slot_limit)

    def _record_round(self, round_: MeasurementRound) -> None:
        self._round_count += 1
        level = self._levels[self.limit]
        level.tokens = DECAY * level.tokens + round_.tokens
        level.seconds = DECAY * level.seconds + round_.seconds
        level.round_count += 1
        level.last_round, level.longest_wait = self._round_count, round_.longest_wait

    def _choose_next_limit(self, round_: MeasurementRound) -> int:
        current, below, above = self.limit, self.limit // 2, self.limit * 2
        if self._levels[below].round_count and not self._is_faster(current):
            return below
        is_safe = self._predict_doubled_wait(round_) < SAFE_WAIT_FRACTION * self.timeout
        if is_safe and above <= MAX_SLOTS and (self._is_probe_due(above) or self._is_faster(above)):
            return above
        # Probing a lower limit costs throughput; probing a higher one costs only queueing.
        return below if below and self._is_probe_due(below, interval_multiplier=4) else current

    def _is_faster(self, slot_limit: int) -> bool:
        return is_doubling_faster(self._levels[slot_limit], self._levels[slot_limit // 2])

    def _is_probe_due(self, slot_limit: int, interval_multiplier: int = 1) -> bool:
        level = self._levels[slot_limit]
        interval = interval_multiplier * min(3 * level.round_count, MAX_PROBE_INTERVAL)
        return self._round_count - level.last_round >= interval
