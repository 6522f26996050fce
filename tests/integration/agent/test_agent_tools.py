"""Tests the tools one turn at a time. Every hostname resolves to a local test server."""

import json
import os
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.abort import AbortSignal
from crew.agent import sessions
from crew.agent.calls import read_call
from crew.agent.catalog import list_namespaces
from crew.agent.context import ToolContext
from crew.agent.conversation import TaskPrompt, iter_conversations
from crew.agent.loop import execute_tool_call, start_loop
from crew.agent.models import Call, Exchange, Loop, ToolError, ToolErrorKind, ToolSpec
from crew.agent.tools import browser
from crew.environment import capture_environment
from crew.plan.step import Step
from crew.plan.tool_rules import find_chromium
from crew.runs.agent import NON_TEST_GLOBS
from crew.settings.schema import Agent, Searxng, Settings
from crew.step.models import Attempt, Inputs
from crew.web.fetch import fetch_text
from crew.workflow.codec import decode_json, encode_json
from tests.support.loopback_site import make_page, make_redirect, run_site

SETTINGS = Settings(agent=Agent(on_demand=False, tool_timeout=100))
STEP = Step(
    "1", 1, "T", "Do it.", (), (), tools=("fs", "shell", "web", "browser"), target_globs=NON_TEST_GLOBS
)
TOOLS = tuple(tool for namespace in list_namespaces(SETTINGS) for tool in namespace.tools)


@pytest.fixture
def context(tmp_path):
    root = tmp_path / "work"
    files = {"a.py": "X = 1\n", ".crew/log": "secret\n", ".gitignore": "build/\n", "tests/t.py": "pass\n"}
    for path, text in (files | {"../outside": "secret\n"}).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    for link, target in {"out": "../outside", "log": ".crew/log", "t.py": "tests/t.py"}.items():
        (root / link).symlink_to(target)
    own, ours = frozenset({"crew.toml"}), capture_environment(SETTINGS)
    context = ToolContext(
        "test", STEP, Inputs(), Loop(), root, own, SETTINGS, ours, AbortSignal(), 1000, None, None
    )
    start_loop(context, None)
    yield context
    sessions.close_sessions("test")


def call_tool(context, tool, /, **arguments):
    return execute_tool_call(context, Exchange(json.dumps({"name": tool, "arguments": arguments})))


def test_paths_hidden_from_checks_are_not_shown(context):
    for path in (".crew/log", "out", "log", "../outside", str(context.workspace.parent / "outside"), ".crew"):
        for turn in (
            call_tool(context, "fs.read", path=path),
            call_tool(context, "fs.search", text="secret", path=path),
        ):
            assert turn.slip is ToolErrorKind.REJECTED
            assert "secret" not in turn.result
    for root_pattern in ("", "**", ".crew/*"):
        assert call_tool(context, "fs.search", text="secret", path=root_pattern).result == '{"matches": 0}'
    assert (
        call_tool(context, "fs.read", path=str(context.workspace / "a.py")).result
        == '{"path": "a.py"}\nX = 1'
    )


@pytest.mark.parametrize(
    "path", ["pytest.ini", "src/sitecustomize.py", "web/Jest.config.ts", ".cargo/config.toml"]
)
def test_runner_configuration_is_writable_only_if_a_target_names_it(context, path):
    context.step = replace(STEP, target_globs=("**", ".cargo/*"))
    assert (
        "only a target that names it" in call_tool(context, "fs.write", path=path, content="x = 1\n").result
    )
    context.step = replace(STEP, targets=(path,))
    assert not call_tool(context, "fs.write", path=path, content="x = 2\n").slip


@pytest.mark.parametrize(
    "path", ["tests/t.py", "t.py", "x/test_a.py", "crew.toml", ".git/config", "build/b", "out", "a.py/b", ""]
)
def test_write_outside_targets_is_rejected(context, path):
    call_tool(context, "fs.read", path=path)
    assert call_tool(context, "fs.write", path=path, content="Y = 2\n").slip is ToolErrorKind.REJECTED
    assert context.files == context.inputs.hashes == {}


def test_invented_root_resolves_to_workspace_but_real_root_does_not(context):
    assert call_tool(context, "fs.read", path="/made/up/tests/t.py").result == '{"path": "tests/t.py"}\npass'
    assert call_tool(context, "fs.list", path="/made/up/tests").result == '{"files": 1}\ntests/t.py'
    (outside_path := context.workspace.parent / "a.py").write_text("secret\n")
    for path in (str(outside_path), "/made/up/.crew/log", "/made/up/out", "/made/../outside", "/made/up"):
        assert call_tool(context, "fs.read", path=path).slip is ToolErrorKind.REJECTED
    assert (
        call_tool(context, "fs.edit", path="/made/up/tests/t.py", old="pass", new="x").slip
        is ToolErrorKind.REJECTED
    )


def test_write_requires_read_of_current_version(context):
    def write():
        return call_tool(context, "fs.write", path="a.py", content="X = 2\n")

    assert "Read a.py first" in write().result
    call_tool(context, "fs.read", path="a.py")
    (context.workspace / "a.py").write_text("X = 1  # mine\n")
    assert "Read a.py first" in write().result
    assert "mine" in call_tool(context, "fs.read", path="a.py").result
    assert write().slip is None
    assert call_tool(context, "fs.search", text="x =").result == '{"matches": 1}\na.py:1: X = 2'
    assert "does not parse" in call_tool(context, "fs.edit", path="a.py", old="2", new="(").result
    assert context.files == {"a.py": "X = 2\n"}


@pytest.mark.parametrize(
    ("text", "lines"),
    [("line\n" * 1000, {}), ("x" * 5000, {}), ("a\nb\n", {"end": 1}), ("a\n" * 999, {"start": 9999})],
)
def test_partially_read_file_is_not_overwritten(context, text, lines):
    (context.workspace / "n.txt").write_text(text)
    call_tool(context, "fs.read", path="n.txt", **lines)
    assert "only part of n.txt" in call_tool(context, "fs.write", path="n.txt", content="new\n").result
    assert context.files == {}


def test_definition_is_deleted_by_edit_but_not_by_rewrite(context):
    add, sub = "def add(a, b):\n    return a + b\n", "def sub(a, b):\n    return a - b\n"
    (context.workspace / "a.py").write_text(add + sub)
    call_tool(context, "fs.read", path="a.py")
    assert "def sub(a, b):" in call_tool(context, "fs.write", path="a.py", content=add).result
    assert context.files == {}
    call_tool(context, "fs.edit", path="a.py", old=sub, new="")
    assert context.files == {"a.py": add}


def test_missing_or_ignored_path_is_not_listed_as_empty(context):
    assert call_tool(context, "fs.search", text="X", path="src").result == "There is no file or folder src."
    (context.workspace / "build").mkdir()
    (context.workspace / "build" / "log.txt").write_text("boom\n")
    assert call_tool(context, "fs.search", text="boom").result == '{"matches": 0}'
    for path in ("build", "build/log.txt"):
        assert call_tool(context, "fs.search", text="boom", path=path).result.endswith(
            "\nbuild/log.txt:1: boom"
        )


def test_range_past_end_of_short_file_returns_whole_file(context):
    assert call_tool(context, "fs.read", path="a.py", start=40, end=50).result == '{"path": "a.py"}\nX = 1'


def test_long_file_is_read_in_ranges(context):
    (context.workspace / "n.txt").write_text("".join(f"{n}\n" for n in range(1, 5001)))
    facts, *lines = call_tool(context, "fs.read", path="n.txt", start=1000).result.split("\n")
    assert json.loads(facts) == {"path": "n.txt", "start": 1000, "end": 1159, "lines": 5000}
    assert (lines[0], lines[-1]) == ("1000", "1159")


@pytest.mark.parametrize("command", ["date", "bash -c ls", "ls | wc", "cat ../outside", ""])
def test_shell_command_follows_check_rules(context, command):
    assert call_tool(context, "shell.run", command=command).slip is ToolErrorKind.REJECTED


def test_old_turns_are_shortened_in_batches_except_the_last():
    loop, rewrites, before = Loop(), 0, ()
    for number in range(60):
        turn = Exchange(f"call {number}", f"{number} " + "x" * 900, Call("fs.read", {}))
        loop, messages = next(
            iter_conversations(TaskPrompt(STEP, Inputs()), replace(loop, turns=(*loop.turns, turn)), 4000)
        )
        assert sum(len(message.content) for message in messages) <= 12_000
        assert messages[-1].content == turn.result
        rewrites += messages[: len(before)] != before
        before = messages
    assert 0 < rewrites < 25


_TEXTS = st.text(st.characters(), max_size=6) | st.sampled_from(["a.py", "\ud800"])
_ARGUMENTS = st.dictionaries(st.sampled_from(["path", "start", "text"]), _TEXTS | st.integers() | st.none())
_CALLS = st.fixed_dictionaries(
    {"name": st.sampled_from(["fs.read", "fs.list", "x"]), "arguments": _ARGUMENTS}
)


@given(_CALLS.map(json.dumps) | st.text())
def test_reply_parses_to_serializable_call_or_tool_error(reply):
    try:
        call = read_call(Exchange(reply), Loop(tools=TOOLS))
    except ToolError as error:
        assert 0 < len(str(error)) < 400
    else:
        assert json.loads(reply) == {"name": call.name, "arguments": call.arguments}
        assert decode_json(Call, encode_json(call)) == call


def test_unsupported_regex_is_validated_by_its_server():
    tool = ToolSpec("tracker.find", "", {"properties": {"who": {"type": "string", "pattern": r"^\p{L}+$"}}})
    reply = json.dumps({"name": tool.name, "arguments": {"who": "Ada"}})
    assert read_call(Exchange(reply), Loop(tools=(tool,))) == Call(tool.name, {"who": "Ada"})


def test_web_search_and_fetch(context, monkeypatch):
    assert call_tool(context, "web.search", query="kv").slip is ToolErrorKind.UNKNOWN  # with no endpoint
    monkeypatch.setattr("crew.agent.tools.web.fetch_text", partial(fetch_text, allowed="127.0.0.1".__eq__))
    with run_site() as site:
        context.settings, context.loop = (
            Settings(agent=SETTINGS.agent, searxng=Searxng(endpoint=site.url)),
            Loop(),
        )
        start_loop(context, None)
        url = f"{site.url}/kv"
        hits = json.dumps({"results": [{"title": "KV", "url": url, "content": "A store."}]})
        site.pages = {"/search": make_page(hits, "application/json"), "/kv": make_page("It keeps keys.")}
        assert call_tool(context, "web.search", query="kv").result == f'{{"hits": 1}}\nKV\n{url}\nA store.'
        assert call_tool(context, "web.fetch", url=url).result == f'{{"url": "{url}"}}\nIt keeps keys.'
        site.pages = {}
        for turn in (
            call_tool(context, "web.search", query="more"),
            call_tool(context, "web.fetch", url=f"{url}/gone"),
        ):
            assert turn.slip is ToolErrorKind.REJECTED
            assert "answered 404" in turn.result


def test_fetch_and_browser_reject_private_address(context):
    with run_site() as site:
        for tool in ("web.fetch", "browser.open"):
            assert "not a public address" in call_tool(context, tool, url=site.url).result
    assert not site.requests
    assert (
        "not an http" in call_tool(context, "browser.open", url=(context.workspace / "a.py").as_uri()).result
    )


@pytest.mark.skipif(
    not (find_spec("playwright") and find_chromium(SETTINGS, os.environ["PATH"])), reason="needs Chromium"
)
def test_browser_proxies_every_connection(context, monkeypatch):
    # The second is the same server, at an address treated as private.
    names = {"site.test": ["127.0.0.1"], "127.0.0.1": ["::ffff:127.0.0.1"]}
    monkeypatch.setattr(browser, "resolve_host", lambda host: names.get(host, []))
    monkeypatch.setattr(browser, "is_public", "127.0.0.1".__eq__)
    with run_site() as site:
        private, home = f"{site.url}/private", f"http://site.test:{site.server_port}/"
        site.pages["/away"] = make_redirect(private)
        site.pages["/"] = make_page(
            f"""<label>Name <input id=n></label> <p id=out></p> <a href=/away>Leave</a> <img src="{private}">
            <button onclick="out.textContent = 'Hello ' + n.value">Greet</button>
            <script>fetch("{private}"); new WebSocket("{private.replace("http", "ws")}")</script>""",
            "text/html",
        )
        assert 'button "Greet"' in call_tool(context, "browser.open", url=home).result
        call_tool(context, "browser.type", name="Name", text="Ada")
        assert "Hello Ada" in call_tool(context, "browser.click", name="Greet").result
        assert call_tool(context, "browser.click", name="Absent").slip is ToolErrorKind.REJECTED
        sessions.close_sessions("test")  # simulates a worker crash
        assert 'link "Leave"' in call_tool(context, "browser.read").result
        assert "no public address" in call_tool(context, "browser.open", url=f"{home}away").result
    assert {visit.path for visit in site.requests} - {"/favicon.ico"} == {"/", "/away"}


def test_tool_list_is_not_truncated(context):
    context.settings, context.loop, context.output_chars = Settings(), Loop(), 100
    start_loop(context, None)
    _, *lines, _example = call_tool(context, "load", namespace="fs").result.split("\n")
    names = [line.partition("(")[0] for line in lines]
    assert names == ["fs.read", "fs.list", "fs.search", "fs.edit", "fs.write"]


def test_rewrite_may_delete_what_retry_hint_names(context):
    add = "def add(a, b):\n    return a + b\n"
    (context.workspace / "a.py").write_text(f"{add}def sub(a, b):\n    return a - b\n")
    context.hint = "Remove the function sub."
    call_tool(context, "fs.read", path="a.py")
    call_tool(context, "fs.write", path="a.py", content=add)
    assert context.files == {"a.py": add}


def test_incomplete_change_can_be_written_but_not_finished(context):
    context.run_checks = lambda context: Attempt(files=context.files)
    (context.workspace / "a.py").write_text("import os\nX = os.sep\n")
    assert "is empty" in call_tool(context, "fs.write", path="new.py", content="\n").result
    for old, error_text in (("import os\n", "a.py still uses os"), ("X = os.sep\n", "a.py is empty")):
        assert call_tool(context, "fs.edit", path="a.py", old=old, new="").slip is None
        assert error_text in call_tool(context, "finish").result
        assert context.passed_attempt is None
    call_tool(context, "fs.read", path="a.py")
    call_tool(context, "fs.write", path="a.py", content="X = 2\n")
    call_tool(context, "finish")
    assert context.passed_attempt.files == {"a.py": "X = 2\n"}


def test_mistyped_path_gets_suggestion_in_large_workspace(context):
    for name in (*(f"module_{n}.py" for n in range(500)), "pricing.py"):
        (context.workspace / name).touch()
    assert "There are: pricing.py" in call_tool(context, "fs.read", path="priceing.py").result
