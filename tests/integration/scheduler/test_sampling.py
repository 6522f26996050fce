import pytest

from crew.abort import AbortSignal
from crew.plan.step import Step
from crew.settings.schema import Settings
from crew.state.job_store import JobStore
from crew.state.run_store import RunStore
from crew.step.models import Attempt
from crew.workflow.job import Job, Route, Stage
from crew.workflow.transitions import Transition
from tasks.context import StageContext
from tasks.sampling import draw_samples


@pytest.mark.parametrize("crashing_index", [0, 1])
def test_crashed_sample_is_reported_and_other_replies_are_kept(run: RunStore, crashing_index):
    def generate_sample(context, index):
        if index == crashing_index:
            raise KeyError("bug")
        return Attempt(reply="kept")

    job, jobs = Job(Step("1", 1, "One", "Do it.", ("a.txt",), ())), JobStore(run)
    jobs.admit_job(Transition(job, Stage.GENERATE), Route("queue"))
    lease = jobs.claim_lease("1", Stage.GENERATE, "queue")
    spec = run.load_spec().model_copy(update={"settings": Settings(run={"samples": 2}, intern={"slots": 4})})
    context = StageContext(run, spec, "", Stage.GENERATE, job, "intern", AbortSignal(), lease)
    assert [attempt.reply for attempt in draw_samples(context, generate_sample)] == ["kept"]
    assert [event.text for event in context.events] == [
        "A sample of intern-generate crashed: KeyError('bug')"
    ]
