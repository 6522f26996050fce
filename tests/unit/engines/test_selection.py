from collections import Counter
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from crew.engines.adapter import resolve_model
from crew.engines.call import ErrorKind, Health, is_same_model
from crew.engines.circuit import Circuit
from crew.engines.selection import (
    Candidate,
    EnginePending,
    NoEligibleEngine,
    SelectedEngine,
    SelectionCriteria,
    filter_engines,
    select_engine,
)
from crew.settings.schema import Engine, Role

CRITERIA = SelectionCriteria(Role.INTERN, now=0)
OPEN_CIRCUIT = Circuit().record_failure(0).record_failure(0).record_failure(0)


def make_engine(**settings):
    return Engine(endpoint="http://host/api/chat", **settings)


def make_candidate(name, **settings):
    return Candidate(
        name, make_engine(**settings), True, Health(settings.get("model") or name), Circuit(), True
    )


def sample_biased(default, *others):
    return st.sampled_from([default] * 6 + list(others))


@st.composite
def draw_fleet(draw):
    fleet = []
    for name in "abcde"[: draw(st.integers(0, 5))]:
        model = draw(st.sampled_from(["m1", "m2", "m3"]))
        settings = make_engine(
            model=draw(sample_biased(model, "")),
            tier=draw(st.sampled_from(["local", "paid"])),
            roles=draw(sample_biased((Role.INTERN,), (Role.MANAGER,))),
            enabled=draw(sample_biased(True, False)),
        )
        health = draw(
            sample_biased(Health(model), None, Health(model, 10), Health(model, fault=ErrorKind.UNREACHABLE))
        )
        served, circuit = draw(sample_biased(True, False)), draw(sample_biased(Circuit(), OPEN_CIRCUIT))
        fleet.append(
            Candidate(name, settings, served, health, circuit, draw(sample_biased(True, False, False)))
        )
    return fleet


criteria_strategy = st.builds(
    SelectionCriteria,
    st.just(Role.INTERN),
    sample_biased(0, 20),
    sample_biased(None, "m1", "m2"),
    sample_biased(0, 100),
    sample_biased(frozenset(), frozenset("a")),
    sample_biased(True, False),
)


@given(draw_fleet(), criteria_strategy)
def test_selected_engine_meets_all_criteria(fleet, criteria):
    choice = select_engine(fleet, criteria, {"outside the pool": 99})
    if isinstance(choice, SelectedEngine):
        (c,) = (c for c in fleet if c.name == choice.name)
        assert c.engine.enabled and criteria.role in c.engine.roles and c.name not in criteria.excluded
        assert c.served and c.free and c.circuit.allows_call(criteria.now) and not c.health.fault
        assert c.health.model != criteria.excluded_model
        assert c.health.window is None or c.health.window >= criteria.min_window
        assert bool(choice.paid_reason) == (c.engine.tier == "paid")
        assert criteria.paid_allowed or not choice.paid_reason
    elif isinstance(choice, NoEligibleEngine):
        assert set(choice.reasons) == {c.name for c in fleet if criteria.role in c.engine.roles}


@given(draw_fleet(), criteria_strategy)
def test_paid_engines_are_ignored_while_local_is_eligible(fleet, criteria):
    among_local = select_engine([c for c in fleet if c.engine.tier == "local"], criteria, {})
    choice = select_engine(fleet, criteria, {})
    if not isinstance(among_local, NoEligibleEngine):
        assert choice == among_local
    elif isinstance(choice, SelectedEngine):
        assert all(f"{name}: {reason}" in choice.paid_reason for name, reason in among_local.reasons.items())


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4))
def test_selection_is_smoothly_proportional_to_weight(weights):
    fleet = [make_candidate(str(n), weight=weight) for n, weight in enumerate(weights)]
    credits, selections = {}, Counter()
    for index in range(1, 2 * sum(weights) + 1):
        choice = select_engine(fleet, CRITERIA, credits)
        credits = choice.credits
        selections[int(choice.name)] += 1
        assert all(abs(selections[n] - index * w / sum(weights)) < 1.5 for n, w in enumerate(weights))
    assert [selections[n] for n in range(len(weights))] == [2 * weight for weight in weights]


def test_busy_or_unprobed_local_engine_is_pending():
    local, paid = make_candidate("local"), make_candidate("paid", tier="paid")
    for change in ({"free": False}, {"health": None}, {"health": Health("m", fault=ErrorKind.RATE_LIMITED)}):
        assert select_engine([replace(local, **change), paid], CRITERIA, {}) == EnginePending()
        assert (
            select_engine([replace(local, **change), make_candidate("other")], CRITERIA, {}).name == "other"
        )
    unserved = replace(local, served=False, health=None)
    assert select_engine([unserved, paid], CRITERIA, {}).paid_reason == "local: no live worker serves it"


def test_open_circuit_is_selected_when_probe_is_due():
    fleet = [replace(make_candidate("a"), circuit=OPEN_CIRCUIT)]
    assert select_engine(fleet, CRITERIA, {}) == NoEligibleEngine({"a": "its last 3 calls failed"})
    assert select_engine(fleet, replace(CRITERIA, now=15), {}).name == "a"


def test_filter_engines_ignores_unnamed_model_and_latest_suffix():
    fleet = {
        "author": make_engine(model="m:latest"),
        "unnamed": make_engine(),
        "other": make_engine(model="m:7b"),
        "off": make_engine(enabled=False),
        "manager": make_engine(roles=(Role.MANAGER,)),
    }
    assert list(filter_engines(fleet, Role.INTERN, excluded_model="m")) == ["unnamed", "other"]
    assert list(filter_engines(fleet, Role.INTERN, excluded_model="")) == ["author", "unnamed", "other"]


def test_engine_is_pending_until_claims_are_verified():
    claimant = make_candidate("a", claims=["tool_calls"])
    assert select_engine([claimant, make_candidate("b", tier="paid")], CRITERIA, {}) == EnginePending()
    proven = replace(claimant, health=Health("a", proven=("tool_calls",)))
    assert select_engine([proven], CRITERIA, {}).name == "a"


def test_model_names_are_case_insensitive():
    assert is_same_model("Qwen3:Latest", "qwen3")
    assert not is_same_model("Qwen3:8B", "qwen3")
    assert resolve_model("qwen/qwen3", ["Qwen/Qwen3"]) == "Qwen/Qwen3"
    assert resolve_model("qwen3", ["qwen3:latest"]) == "qwen3"
