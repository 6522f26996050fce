from pathlib import Path
from types import SimpleNamespace

from crew.cluster.engine_router import EngineRouter
from crew.engines.call import Health
from crew.plan.budget import get_context_budget
from crew.plan.step import Step
from crew.settings.schema import Role, Settings
from crew.workflow.spec import RunSpec
from workers.scheduler.job_factory import JobFactory


def test_agent_loops_are_limited_to_executor_slots():
    settings = Settings(intern={"slots": 2}, manager={"slots": 16})
    spec = RunSpec(id="a", workspace=Path(), node="here", settings=settings)
    router = EngineRouter(SimpleNamespace(redis=None), spec, print)
    factory = JobFactory(spec, router, lambda: 0)
    loop = SimpleNamespace(tools=("fs",), executor=Role.INTERN)
    assert [factory.has_capacity_for(loop, [loop] * count) for count in (1, 2)] == [True, False]
    assert router.count_total_slots() == 18


def test_unreported_window_defaults_to_num_ctx():
    wide = {"endpoint": "http://wide/v1/chat/completions", "model": "m", "num_ctx": 100_000}
    settings = Settings(engines={"wide": wide})
    spec = RunSpec(id="a", workspace=Path(), node="here", settings=settings)
    healths = {"intern": Health("small", 4096), "wide": Health("m")}
    factory = JobFactory(spec, SimpleNamespace(get_health=healths.get), lambda: 0)
    job = factory.build_step_job(Step("1", 1, "A", "", targets=(), checks=()), ())
    assert job.progress.budget == get_context_budget(settings, Role.INTERN, 100_000)


def test_reduce_step_uses_local_window_over_paid():
    settings = Settings(engines={"cloud": {"endpoint": "http://cloud/v1/messages", "tier": "paid"}})
    spec = RunSpec(id="a", workspace=Path(), node="here", settings=settings)
    healths = {"intern": Health("small", 4096), "cloud": Health("m", 200_000)}
    factory = JobFactory(spec, SimpleNamespace(get_health=healths.get), lambda: 0)
    for reduce, window_tokens in ((True, 4096), (False, 200_000)):
        job = factory.build_step_job(Step("1", 1, "A", "", targets=(), checks=(), reduce=reduce), ())
        assert job.progress.budget == get_context_budget(settings, Role.INTERN, window_tokens)
