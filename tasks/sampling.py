"""`run.samples`: additional calls for one attempt, in slots that no step needs."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from crew.abort import AbortedError
from crew.cluster.model_host import host
from crew.engines.call import EngineError
from crew.state.connection import RedisError
from crew.state.job_store import JobStore
from crew.step.models import Attempt
from crew.workflow.events import Notice
from crew.workflow.job import Job
from tasks.context import StageContext, StageDeferredError

logger = logging.getLogger(__name__)


def draw_samples(
    context: StageContext[Job], generate_sample: Callable[[StageContext[Job], int], Attempt]
) -> tuple[Attempt, ...]:
    """Return the distinct replies in sample order. If there is none, raise the error of sample 0."""
    engine, sample_count = context.spec.pool[context.engine], context.spec.settings.run.samples
    if sample_count == 1 or engine.tier == "paid" or not (lease := context.lease):
        return (generate_sample(context, 0),)
    active_count = len(JobStore(context.run).get_active_keys())
    replies: dict[int, Attempt] = {}
    lock = threading.Lock()

    def list_distinct_replies() -> tuple[Attempt, ...]:
        return tuple({replies[index].reply: replies[index] for index in sorted(replies)}.values())

    def draw_sample(sample_context: StageContext[Job], index: int) -> None:
        try:
            attempt = generate_sample(sample_context, index)
            # Saved at once, so that a crash during a slower sample repeats no finished call.
            with lock, suppress(RedisError):
                replies[index] = attempt
                if lease.save_samples(list_distinct_replies(), sample_context.events):
                    sample_context.events.clear()
        finally:
            context.events.extend(sample_context.events)

    def draw_sample_if_idle(index: int) -> None:
        with host.acquire_idle_slot(engine, active_count) as slot:
            if slot:
                draw_sample(replace(context, slot=slot, events=[]), index)

    with ThreadPoolExecutor(sample_count) as pool:
        futures = [pool.submit(draw_sample, replace(context, events=[]), 0)]
        futures += [pool.submit(draw_sample_if_idle, index) for index in range(1, sample_count)]
    if not replies:
        futures[0].result()
    # Raising would discard the finished replies. A failed engine call is already in the log.
    for error in (future.exception() for future in futures):
        if error and not isinstance(error, EngineError | AbortedError | StageDeferredError):
            logger.error("A sample of step %s failed", context.job.key, exc_info=error)
            context.events.append(Notice(text=f"A sample of {context.stage} crashed: {error!r}"))
    return list_distinct_replies()
