from crew.runs.sample import RemainingEstimate, estimate_remaining
from crew.settings.schema import Settings
from crew.workflow.events import ModelCalled


def test_estimate_uses_busiest_host():
    settings = Settings()
    slots = {settings.intern.host: 4, settings.manager.host: 1}

    def make_call(step, name, seconds, **overrides):
        host = settings.fleet[name].host
        fields = {"messages": (), "prompt_tokens": 90, "reply_tokens": 10, "seconds": seconds}
        return ModelCalled(
            step=step, role="executor", engine=name, model="m", host=host, **fields, **overrides
        )

    calls = [
        make_call("1:a", "intern", 8),
        make_call("1:a", "manager", 3, paid=True),
        make_call("", "manager", 99),
    ]
    assert estimate_remaining(calls, ["1:a"], 50, 100, settings, slots) == RemainingEstimate(
        50, 20_000, 10_000, 300
    )
    assert estimate_remaining(calls, ["1:a"], 1, 1, settings, slots).seconds == 11
