"""A job's stages as a Celery chain. A message carries the run's ID and the job's key, and no text."""

import logging
from typing import Any

from celery import Signature, chain

from crew.state.broker import get_celery_app, publish_signature
from crew.state.connection import RedisError
from crew.state.run_store import RunStore
from crew.workflow.job import AnyJob, Stage
from crew.workflow.transitions import list_later_stages

logger = logging.getLogger(__name__)


def build_chain(run: RunStore, job: AnyJob, first: Stage, queue: str) -> Signature:
    """Chain the stages of `job` from `first`, which runs on `queue`. `route_links` routes the others."""
    app, args = get_celery_app(run.connection.url), (run.id, job.key)
    label = f"step {job.key}: {job.title}"[:200]  # shown by Flower in place of the arguments
    stages = (first, *list_later_stages(job, first))
    links = [app.signature(stage.value, args, immutable=True, argsrepr=label) for stage in stages]
    links[0].set(queue=queue)
    return chain(*links, app=app)


def send_chain(run: RunStore, job: AnyJob, first: Stage, queue: str) -> None:
    try:
        publish_signature(build_chain(run, job, first, queue))
    except RedisError as error:  # the stage is committed, so the dispatcher finds it unclaimed
        logger.warning("Cannot publish %s of step %s; it will be sent again: %s", first, job.key, error)


def route_links(links: list[dict[str, Any]], stage: Stage, queue: str) -> list[dict[str, Any]]:
    """Return the remaining `links` (in Celery's reverse order) with `stage` next, on `queue`; or none."""
    for index, link in enumerate(links):
        if link["task"] == stage.value:
            link["options"]["queue"] = queue
            return links[: index + 1]
    return []
