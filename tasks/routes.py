"""Maps a stage to its queue."""

from crew.workflow.job import AnyJob, Job, Route, Stage
from crew.workflow.queues import WEB_QUEUE, get_gpu_queue, get_workspace_queue
from crew.workflow.review import find_eligible_engines
from crew.workflow.spec import RunSpec
from crew.workflow.transitions import Transition


def get_non_model_queue(stage: Stage | None, job: AnyJob, spec: RunSpec) -> str:
    uses_web = stage is Stage.RESEARCH and isinstance(job, Job) and job.effective_step.web_queries
    return WEB_QUEUE if uses_web else get_workspace_queue(spec.node)


def find_direct_route(transition: Transition, spec: RunSpec) -> Route | None:
    """Return the route of the next stage, or None if the dispatcher must delay it or select its engine."""
    job, stage = transition.job, transition.stage
    if not stage or transition.delay_seconds or transition.is_held:
        return None
    if not (stage.calls_model and isinstance(job, Job)):
        return Route(get_non_model_queue(stage, job, spec))
    match list(find_eligible_engines(stage, job, spec).items()):
        case [(name, engine)] if engine.tier == "local" and (engine.model or name in job.progress.models):
            return Route(get_gpu_queue(engine), name)
    return None
