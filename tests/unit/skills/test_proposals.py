import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from crew.engines.call import EngineError, ErrorKind, Reply
from crew.errors import CrewError
from crew.plan.step import Step
from crew.settings.schema import Settings
from crew.skills.attach import attach_skill
from crew.skills.catalog import Catalog, load_catalog
from crew.skills.proposals import approve_proposal, list_pending, reject_proposal, save_proposal
from crew.skills.proposer import Evidence, Proposal, generate_proposal
from crew.step.models import Attempt, Failure, Gate, Skill

FIELDS = {"name": "say-ok", "description": "Use when: ok", "body": "Say ok.", "rationale": "Two said no."}
PROPOSAL = Proposal(**FIELDS)
CATALOG = Catalog({"tone": Skill("tone", "Keep it short", "Be brief.")})


def make_evidence(id=1, item=""):
    failure = Failure(Gate.CHECK, "a check failed", "x" * 50_000 + "the-last-line")
    attempts = [Attempt("the-reply" + "y" * 50_000, failure=failure), Attempt("ok")]
    return Evidence(Step(f"{id}{item}", id, "Title", "the-instructions", ("a.txt",), ()), attempts)


def request_proposal(reply, evidence=None, window_tokens=10**6):
    prompts = []

    def call_model(request, watch=None):
        prompts.append(request.messages[-1].content)
        if len(prompts[-1]) > window_tokens:
            raise EngineError(ErrorKind.OVER_WINDOW, "too long")
        return Reply(reply if isinstance(reply, str) else json.dumps({"proposal": reply}), "m")

    settings = Settings()
    return generate_proposal(
        evidence or [make_evidence()], CATALOG, settings, settings.manager, call_model
    ), prompts


def test_prompt_contains_evidence_and_catalog():
    proposal, (prompt,) = request_proposal(FIELDS | {"name": "../Say OK"})
    assert proposal == PROPOSAL
    assert all(text in prompt for text in ("the-reply", "the-last-line", "the-instructions", "Keep it short"))


def test_evidence_is_sampled_and_shrunk_to_window():
    _, prompts = request_proposal(
        None, [*(make_evidence(1, f":{n}") for n in range(500)), make_evidence(2)], window_tokens=10_000
    )
    assert len(prompts[0]) < 20_000
    assert len(prompts[-1]) <= 10_000
    assert "# Step 2:" in prompts[-1]


@pytest.mark.parametrize(
    "reply",
    [
        None,
        "I cannot say.",
        {"name": "only"},
        *(FIELDS | {"name": name} for name in ("tone", "../..")),
        *(
            FIELDS | {"body": body}
            for body in (" ", "Be brief.", "x" * 6001, "Use the Read tool", "!`id`", "\x1b[8m")
        ),
    ],
)
def test_unusable_reply_returns_no_proposal(reply):
    assert request_proposal(reply)[0] is None


TEXT_STRATEGY = st.lists(st.sampled_from(["---", "\n", "\r", "\u2028", "hooks: x", '"', "\\", "é", " "])).map(
    "".join
)


@given(TEXT_STRATEGY, TEXT_STRATEGY)
def test_proposal_text_cannot_inject_front_matter(tmp_path_factory, line, body):
    workspace = tmp_path_factory.mktemp("ws")
    file = save_proposal(workspace, Proposal("123", line, body + "x", line))
    normalized = " ".join(line.split())
    expected = {"name": "123", "description": normalized, "metadata": {"rationale": normalized}}
    assert yaml.safe_load(file.read_text().split("---")[1]) == expected
    assert [(item.description, item.rationale) for item in list_pending(workspace)] == [
        (normalized, normalized)
    ]


@pytest.mark.parametrize("name", ["../x", "/x", "..", "", "a\n", "a" * 65])
def test_invalid_name_is_rejected(tmp_path, name):
    for operation in (
        lambda: save_proposal(tmp_path, Proposal(name, "d", "b", "r")),
        lambda: reject_proposal(tmp_path, name),
    ):
        with pytest.raises(CrewError, match="not a valid skill name"):
            operation()
    assert not list(tmp_path.iterdir())


def test_approval_installs_skill_and_needs_force_to_replace(tmp_path):
    save_proposal(tmp_path, PROPOSAL)
    assert (list_pending(tmp_path), load_catalog(tmp_path, Settings()).skills) == ([PROPOSAL], {})
    approve_proposal(tmp_path, "say-ok", force=False)
    save_proposal(tmp_path, Proposal("say-ok", "d", "Newer.", "r"))
    with pytest.raises(CrewError, match="--force"):
        approve_proposal(tmp_path, "say-ok", force=False)
    assert load_catalog(tmp_path, Settings()).skills["say-ok"] == Skill("say-ok", "Use when: ok", "Say ok.")
    approve_proposal(tmp_path, "say-ok", force=True)
    assert (list_pending(tmp_path), load_catalog(tmp_path, Settings()).skills["say-ok"].body) == (
        [],
        "Newer.",
    )


def test_reject_deletes_proposal_and_unknown_name_lists_pending(tmp_path):
    save_proposal(tmp_path, PROPOSAL)
    with pytest.raises(CrewError, match="say-ok"):
        reject_proposal(tmp_path, "other")
    reject_proposal(tmp_path, "say-ok")
    assert list_pending(tmp_path) == []


def test_approval_rejects_symlink_outside_workspace(tmp_path):
    for directory in ("ws", "elsewhere"):
        (tmp_path / directory).mkdir()
    (tmp_path / "ws/.claude").symlink_to(tmp_path / "elsewhere")
    save_proposal(tmp_path / "ws", PROPOSAL)
    with pytest.raises(CrewError, match="link"):
        approve_proposal(tmp_path / "ws", "say-ok", force=True)
    assert not list((tmp_path / "elsewhere").iterdir())
    assert list_pending(tmp_path / "ws") == [PROPOSAL]


def make_plan(*skills):
    step = {
        "title": 'é "skills": ]}',
        "instructions": "i",
        "target_files": ["a"],
        "acceptance_checks": ["ls"],
    }
    steps = [
        {"id": id} | step | ({} if item is None else {"skills": item}) for id, item in enumerate(skills, 1)
    ]
    return {"task": "t", "steps": steps}


@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_attach_changes_only_skills_of_selected_steps(tmp_path, indent):
    def serialize_plan(document):
        return (
            "\ufeff" + json.dumps(document, indent=indent, ensure_ascii=False).replace("\n", "\r\n")
        ).encode()

    file = tmp_path / "plan.json"
    file.write_bytes(serialize_plan(make_plan(["a"], ["new"], None)))
    file.chmod(0o600)
    attach_skill(file, "new", [1, 2])
    assert file.read_bytes() == serialize_plan(make_plan(["a", "new"], ["new"], None))
    assert file.stat().st_mode & 0o777 == 0o600

    file.write_bytes(serialize_plan(make_plan(None, [])))
    with pytest.raises(CrewError, match="no step 3"):
        attach_skill(file, "new", [1, 3])
    assert file.read_bytes() == serialize_plan(make_plan(None, []))
    attach_skill(file, "new", [1, 2])
    assert json.loads(file.read_bytes()) == make_plan(["new"], ["new"])
