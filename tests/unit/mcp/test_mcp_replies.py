import asyncio
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client

from crew.context import WorkspaceContext
from crew.history.snapshot import Snapshot
from crew.mcp import replies
from crew.mcp.budget import estimate_tokens, truncate_end, truncate_middle
from crew.mcp.server import INSTRUCTIONS, build_server
from crew.mcp.tools import _resolve_directory, _resolve_path
from crew.step.models import Failure, Gate
from crew.workflow.outcome import Outcome, ResultKind, Review, RunResult, Status
from crew.workspace.models import Change
from crew.workspace.transaction import apply_changes
from tests.support.run_factory import INJECTION_TEXT, create_mixed_run


def make_run_with_findings(text, count):
    """Build a run with every kind of finding, in which each FAILED step has a distinct cause."""
    steps = {}
    for n in range(count):
        failure = Failure(Gate.CHECK, f"{n}{text}", f"{text}\nthe last line")
        steps[f"1:{n}/{text[:200]}"] = [
            Outcome(Status.FAILED, 3, text, failure=failure, cause=f"{n}"),
            Outcome(Status.AUDIT_FAIL, 3, text, failure=failure, cause=text),
            Outcome(Status.DONE, review=Review.NO_AUDITOR, changed=("a",), edited=(text,), reused=True),
            *map(Outcome, (Status.BLOCKED, Status.SKIPPED, Status.PENDING, Status.RUNNING)),
        ][n % 7]
    names = {"run_id": "r", "task": text, "plan_sha": "a", "plan_file": "p", "skill_proposal": "a-skill"}
    return Snapshot(
        **names, steps=steps, notices=[f"paid engine {text}"], ending=RunResult(ResultKind.FAILED)
    )


@pytest.mark.parametrize(
    "text", ["x", "word " * 500, "失敗しました" * 300, "9f3a/" * 400, INJECTION_TEXT * 9], ids=len
)
def test_status_of_10000_steps_fits_budget_with_errors_first(text):
    reply = replies.format_status(make_run_with_findings(text, 10_000), is_live=False)
    assert estimate_tokens(reply) <= 500
    assert len(reply.encode()) < 2000
    assert reply.startswith("Needs a decision:\n! 1,429 steps failed from one cause")
    assert "- paid engine" in reply
    assert "of 10,000 steps done" in reply
    assert "Next: crew_retry" in reply
    assert all(re.match(r"Needs|[!-] |  \S|[\d,]+ more|Run failed|Next", line) for line in reply.split("\n"))


@given(st.text(max_size=60), st.integers(1, 40), st.integers(0, 20), st.booleans())
def test_status_never_exceeds_budget(text, times, count, is_live):
    assert (
        estimate_tokens(replies.format_status(make_run_with_findings(text * times, count), is_live=is_live))
        <= 500
    )


@given(st.text(max_size=300), st.integers(10, 60))
def test_truncated_text_fits_budget(text, tokens):
    assert estimate_tokens(truncate_end(text, tokens)) <= tokens
    assert estimate_tokens(truncate_middle(text, tokens)) <= tokens


def test_truncation_keeps_short_text_and_both_ends():
    assert truncate_end("a  b\n\tcé 1", 50) == truncate_middle("a  b\n\tcé 1", 50) == "a  b\n\tcé 1"
    assert re.fullmatch(r"first.*\[…].*last", truncate_middle(f"first{' ' * 100_000}last", 50), re.DOTALL)


def test_diff_pages_cover_every_file(tmp_path):
    names = [f"{n}.txt" for n in range(12)]
    sizes = [20_000 if name == "3.txt" else 300 for name in names]
    apply_changes(
        tmp_path,
        "r1",
        "1",
        [Change(n, None, b"a line\n" * size) for n, size in zip(names, sizes, strict=True)],
    )
    pages_read, start = [], 0
    while start is not None:
        page = replies.format_diff(tmp_path, None, start)
        assert estimate_tokens(page) < replies.DIFF_TOKENS + 50
        pages_read += re.findall(r"^\+\+\+ b/(.*)", page, re.MULTILINE)
        start = int(next_match[1]) if (next_match := re.search(r"start=(\d+)$", page)) else None
    assert sorted(pages_read) == sorted(names)


def test_diff_of_failed_step_shows_rejected_attempt(tmp_path):
    create_mixed_run(tmp_path, 5)
    reply = replies.format_diff(tmp_path, "1:src/module_3.py", 0)
    assert reply.startswith("This attempt was refused")
    assert '+    """The sum, in cents."""' in reply


def test_plugin_skill_lists_all_tools_and_no_approval_tool():
    skill = (Path(__file__).parents[3] / "plugin/skills/delegate/SKILL.md").read_text()
    tools = {tool.name for tool in asyncio.run(build_server().list_tools())}
    assert set(re.findall(r"crew_\w+", skill + INSTRUCTIONS)) == tools
    assert not any("approve" in name for name in tools)


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("crew_run_status", {}, "No run has been started"),
        ("crew_run", {"workspace": "missing"}, "is not a directory"),
        ("crew_run", {"workspace": "a\0b"}, "is not a directory"),
        ("crew_skills", {"workspace": "~no-such-user/a"}, "is not a directory"),
        ("crew_run", {"env_path_prepend": "missing"}, "env_path_prepend"),
        ("crew_run", {}, "plan.json"),
        ("crew_plan", {"brief_path": "missing.md"}, "missing.md"),
        ("crew_stats", {"last": 0}, "greater than or equal to 1"),
    ],
)
def test_invalid_input_returns_error_with_cause(tmp_path, monkeypatch, tool, arguments, expected):
    async def call_tool():
        async with Client(build_server()) as client:
            return await client.call_tool(tool, arguments)

    monkeypatch.chdir(tmp_path)
    result = asyncio.run(call_tool())
    assert result.is_error
    assert expected in result.content[0].text


def test_relative_path_resolves_in_workspace_first(tmp_path, monkeypatch):
    for directory in (tmp_path, tmp_path / "ws"):
        (directory / "bin").mkdir(parents=True)
        (directory / "brief.md").touch()
    monkeypatch.chdir(tmp_path)
    workspace_context = WorkspaceContext(tmp_path / "ws")
    assert _resolve_directory(workspace_context, "bin") == str(workspace_context.workspace / "bin")
    assert (
        _resolve_path(workspace_context, "brief.md")
        == _resolve_path(workspace_context, "ws/brief.md")
        == workspace_context.workspace / "brief.md"
    )
