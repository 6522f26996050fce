"""`crew agent`: builds a one-step plan with tools from a goal, separate from the user's plan.json."""

import json
from dataclasses import dataclass, replace

from crew.context import WorkspaceContext
from crew.errors import CrewError
from crew.runs.follow import RunFollower
from crew.runs.request import RunRequest
from crew.runs.submit import submit_request
from crew.text import to_one_line
from crew.workspace.state_directory import store_plan

STEP_KEY = "1"
DEFAULT_TOOLS = ("fs", "shell")
# The easiest way to make a test pass is to change the test.
NON_TEST_GLOBS = ("**", "!**/{test,tests,__tests__,conftest.py}", "!**/test_*", "!**/*{_test,.test,.spec}.*")


@dataclass(frozen=True, slots=True)
class Goal:
    """A task for the agent. Without `checks` it is a question: no file is written."""

    text: str
    checks: tuple[str, ...] = ()
    tools: tuple[str, ...] = DEFAULT_TOOLS
    targets: tuple[str, ...] = ()  # paths or globs; empty means all except tests


def submit_goal(
    workspace_context: WorkspaceContext, goal: Goal, request: RunRequest | None = None
) -> RunFollower:
    request = build_goal_request(workspace_context, goal, request or RunRequest())
    return submit_request(workspace_context, request)


def get_answer(follower: RunFollower) -> str:
    return follower.snapshot.steps[STEP_KEY].answer


def build_goal_request(workspace_context: WorkspaceContext, goal: Goal, request: RunRequest) -> RunRequest:
    """Store a plan for `goal`, and return `request` set to run it regardless of receipts."""
    if not goal.text.strip():
        raise CrewError("The goal is empty.", 'Describe the task: crew agent "goal" --check CMD')
    if not goal.tools:
        raise CrewError("--tools is empty.", f"List tools, such as {','.join(DEFAULT_TOOLS)}.")
    if goal.targets and not goal.checks:
        remediation = "Add --check CMD, or remove --target."
        raise CrewError("--target needs a check to verify the changes.", remediation)
    title = to_one_line(goal.text, 80)
    step = {
        "id": int(STEP_KEY),
        "title": title,
        "instructions": goal.text,
        "tools": goal.tools,
        "target_files": goal.targets or (NON_TEST_GLOBS if goal.checks else ()),
        "acceptance_checks": goal.checks,
    }
    text = json.dumps({"task": title, "steps": [step]}, indent=1).encode()
    return replace(request, plan=store_plan(workspace_context.workspace, text, "agent-"), fresh=True)
