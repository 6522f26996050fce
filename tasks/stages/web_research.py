"""`web-research`: search and fetch. A step with no queries passes through on the workspace's queue."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from crew.engines.slots import Slot, SlotLimiter
from crew.workflow.job import Job, Stage
from tasks.base import register_stage
from tasks.context import StageContext

MAX_CONCURRENT_STEPS = 4  # more would hit the rate limits of SearXNG and its upstream engines
_search_slots = SlotLimiter()


def _acquire_search_slot(context: StageContext[Job]) -> AbstractContextManager[Slot | None]:
    if not context.job.step.web_queries:
        return nullcontext()
    return _search_slots.acquire_slot(MAX_CONCURRENT_STEPS, False, context.abort)


@register_stage(Stage.RESEARCH, _acquire_search_slot)
def research_web(context: StageContext[Job]) -> Job:
    job = context.job
    if not job.step.web_queries:
        return job
    from crew.step.research import gather_web_sources

    remaining_chars = max(job.progress.budget - job.progress.prompt_chars, 0)
    sources = gather_web_sources(
        job.step, context.spec.settings.searxng, budget_left=remaining_chars, cache=context.run.compute_once
    )
    return replace(job, inputs=replace(job.inputs, web=sources))
