import json

import pytest

from crew.context import WorkspaceContext
from crew.errors import CrewError
from crew.history.event_log import require_run
from crew.history.lock import BusyError, hold_run_lock
from crew.history.snapshot import Snapshot
from crew.plan.load import load_plan
from crew.runs.skill_approval import approve_proposal
from crew.skills import proposals
from crew.skills.proposer import Proposal
from crew.workflow.outcome import Outcome, ResultKind, RunResult
from tests.support.cli_harness import make_step


@pytest.fixture
def workspace_context(tmp_path):
    (tmp_path / "plan.json").write_text(json.dumps({"task": "T", "steps": [make_step(1, "a.txt")]}))
    fields = {"run_id": "r", "task": "T", "plan_file": "plan.json", "ending": RunResult(ResultKind.FAILED)}
    Snapshot(**fields, plan_sha=load_plan(tmp_path / "plan.json").sha256, steps={"1": Outcome()}).save_state(
        tmp_path
    )
    proposals.save_proposal(tmp_path, Proposal("long", "For all", "word " * 1000, "Why"))
    return WorkspaceContext(tmp_path)


def attach_skill(workspace_context):
    return approve_proposal(workspace_context, "long", force=False, steps=[1], plan=None)


def test_attach_warns_if_step_exceeds_budget(workspace_context):
    (workspace_context.workspace / "crew.toml").write_text("[run]\ncontext_char_budget = 2000\n")
    assert "context_char_budget" in attach_skill(workspace_context).warning


def test_attach_keeps_run_sha_of_previously_edited_plan(workspace_context):
    original_sha, plan = (
        require_run(workspace_context.workspace).plan_sha,
        workspace_context.workspace / "plan.json",
    )
    plan.write_text(plan.read_text().replace("a.txt", "b.txt"))
    approved = attach_skill(workspace_context)
    assert (approved.resumable, approved.warning) == (False, "")
    assert require_run(workspace_context.workspace).plan_sha == original_sha


def test_attach_is_rejected_during_run_or_at_skill_limit(workspace_context):
    with hold_run_lock(workspace_context.workspace), pytest.raises(BusyError):
        attach_skill(workspace_context)
    (workspace_context.workspace / "crew.toml").write_text("[skills]\nmax_per_step = 0\n")
    with pytest.raises(CrewError, match="max_per_step"):
        attach_skill(WorkspaceContext(workspace_context.workspace))
    assert [proposal.name for proposal in proposals.list_pending(workspace_context.workspace)] == ["long"]
    assert (
        load_plan(workspace_context.workspace / "plan.json").sha256
        == require_run(workspace_context.workspace).plan_sha
    )
