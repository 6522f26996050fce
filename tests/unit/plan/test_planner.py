import json
import os
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from crew.engines.call import EngineError, ErrorKind, Reply
from crew.errors import CrewError
from crew.plan.brief import find_mentioned_files, strip_template_notes
from crew.plan.briefs import KINDS, read_template
from crew.plan.expand import expand_plan
from crew.plan.grammar import build_reply_schema
from crew.plan.graph import build_graph
from crew.plan.items import Item, select_items
from crew.plan.load import load_plan, parse_plan
from crew.plan.overview import format_listing
from crew.plan.planner import generate_plan, save_plan
from crew.plan.preflight import run_preflight
from crew.plan.summary import summarise_plan
from crew.settings.schema import Settings

PATH = os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
SEARCH = {"searxng": {"endpoint": "http://search.example/search"}}


def make_step(id=1, **fields):
    return {
        "id": id,
        "title": "T",
        "target_files": ["a.txt"],
        "instructions": "Write it.",
        "acceptance_checks": ["test -f a.txt"],
    } | fields


def dump_plan(*steps):
    return json.dumps({"task": "A task", "steps": steps})


def write_files(workspace, *paths, text="datetime.utcnow()\n"):
    for path in paths:
        (workspace / path).parent.mkdir(parents=True, exist_ok=True)
        (workspace / path).write_text(text)


def validate_plan(plan, workspace, settings):
    steps = expand_plan(plan, select_items(plan, workspace, (), settings))
    run_preflight(plan, steps, workspace, settings, skills={}, search_path=PATH, own_files=())


class FakeManager:
    def __init__(self, *replies, max_tokens=10**7):
        self.replies, self.window, self.prompts, self.requests = list(replies), max_tokens, [], []

    def __call__(self, request, watch=None):
        prompt = "\n".join(message.content for message in request.messages)
        if len(prompt) > self.window:
            raise EngineError(ErrorKind.OVER_WINDOW, "too long")
        self.prompts.append(prompt)
        self.requests.append(request)
        self.schema = request.schema
        reply = self.replies.pop(0)
        return reply if isinstance(reply, Reply) else Reply(reply, "m")

    def request_plan(self, workspace, brief="Write a.txt.", skills=None, **config):
        settings = Settings.model_validate(config)
        return generate_plan(
            brief,
            workspace,
            settings,
            skills or {},
            settings.manager,
            self,
            validate=lambda plan: validate_plan(plan, workspace, settings),
        )


def test_rejection_is_fed_back_until_plan_passes(tmp_path):
    valid = f"<think>{{}}</think>Here:\n```json\n{dump_plan(make_step(for_each=[]))}\n```"
    manager = FakeManager(
        Reply('{"task": "', "m", cut=True), dump_plan(make_step(acceptance_checks=["wget x"])), valid
    )
    backup = save_plan(manager.request_plan(tmp_path), tmp_path / "plan.json", tmp_path)
    assert "cut off" in manager.prompts[1]
    assert "'wget' is not in run.allowed_check_binaries" in manager.prompts[2]
    assert (json.loads((tmp_path / "plan.json").read_text())["steps"], backup) == ([make_step()], None)


def test_third_rejected_plan_is_the_only_file_written(tmp_path):
    last = dump_plan(make_step(context_files=["missing.md"]))
    with pytest.raises(CrewError, match=r"missing\.md"):
        FakeManager("No.", "{}", last).request_plan(tmp_path)
    assert (tmp_path / ".crew/rejected_plan.json").read_text() == last
    assert os.listdir(tmp_path) == [".crew"]


def test_previous_plan_is_backed_up(tmp_path):
    write_files(tmp_path, "plan.json", text="mine")
    plan = parse_plan(dump_plan(make_step(rename_files=[{"from": "b", "to": "c"}])), "p")
    assert save_plan(plan, tmp_path / "plan.json", tmp_path).read_text() == "mine"
    assert load_plan(tmp_path / "plan.json").plan == plan


def test_prompt_includes_mentioned_files_except_ignored_or_secret(tmp_path):
    write_files(tmp_path, ".gitignore", text="build/\n")
    for path in ("src/api.py", "src/other.py", "build/out.txt", ".env"):
        write_files(tmp_path, path, text=f"text-of-{path}")
    manager = FakeManager(dump_plan(make_step()))
    manager.request_plan(tmp_path, "Follow src/api.py. Leave .env and out.txt alone.")
    assert re.findall(r"text-of-(\S+)", manager.prompts[0]) == ["src/api.py"]
    assert "src/other.py" in manager.prompts[0]
    assert "build/" not in manager.prompts[0]


def test_search_and_skills_are_offered_only_if_available(tmp_path):
    manager = FakeManager(dump_plan(make_step()), dump_plan(make_step()))
    manager.request_plan(tmp_path)
    assert not re.search("web_queries|skills", manager.prompts[0] + json.dumps(manager.schema))
    manager.request_plan(tmp_path, skills={"tone": ("Keep it short", 120)}, **SEARCH)
    assert "web_queries" in manager.prompts[1]
    assert "tone (120 characters): Keep it short" in manager.prompts[1]


def test_prompt_fits_window_and_shrinks_on_overflow(tmp_path):
    write_files(tmp_path, *(f"src/module_{n}.py" for n in range(600)))
    write_files(tmp_path, "long.md", text="word " * 50_000)
    large, small = FakeManager(dump_plan(make_step())), FakeManager(dump_plan(make_step()), max_tokens=6000)
    large.request_plan(tmp_path, "See long.md", manager={"num_ctx": 4096})
    small.request_plan(tmp_path, "See long.md")
    assert len(large.prompts[0]) < 4096 * 2.1
    for prompt in large.prompts + small.prompts:
        assert "src/ has 600 files (600 .py)" in prompt
        assert 'shown="its beginning">\nword word' in prompt
    with pytest.raises(CrewError, match="does not fit"):
        FakeManager(max_tokens=6000).request_plan(tmp_path, "word " * 2000)


@given(
    st.lists(
        st.lists(st.sampled_from(["a", "b", "c.py"]), min_size=1, max_size=9).map("/".join), max_size=60
    ),
    st.integers(0, 900),
)
def test_listing_never_exceeds_max_chars(files, max_chars):
    assert len(format_listing(files, max_chars)) <= max_chars


def test_mentioned_files_are_found_in_any_notation():
    files = ["a/x.py", "b/x.py", "a/only.md", "my notes/é 1.txt", "c/d.py", "c/e.py", "unnamed.py", "a/test"]
    brief = "Test x.py as in `./c/e.py`, **only.md** and my notes/é 1.txt. c\\d.pyを直す"
    assert find_mentioned_files(brief, files) == ["c/e.py", "a/only.md", "my notes/é 1.txt", "c/d.py"]


def test_prompt_examples_match_schema_and_pass_preflight(tmp_path):
    manager = FakeManager(dump_plan(make_step()))
    manager.request_plan(tmp_path)
    examples = [message.content for message in manager.requests[0].messages if message.role == "assistant"]
    for example in examples:
        Draft202012Validator(manager.schema).validate(json.loads(example))
    write_files(tmp_path, "lib/a.py", "app/units.py")
    assert [len(FakeManager(example).request_plan(tmp_path).steps) for example in examples] == [2, 1]


def test_retry_raises_temperature_and_omits_truncated_plan(tmp_path):
    cut = Reply('{"task": "on and on"}', "m", cut=True)
    manager = FakeManager(cut, cut, dump_plan(make_step()))
    manager.request_plan(tmp_path)
    assert [request.temperature for request in manager.requests[1:]] == [0.7, 0.9]
    assert "on and on" not in manager.prompts[1]


def test_reply_schema_uses_only_portable_keywords():
    text = json.dumps(build_reply_schema(["tone"], search=True))
    assert not re.search(r'"(\$\w+|pattern|format|default|(min|max|exclusive)\w+)"', text)


@pytest.mark.parametrize("kind", KINDS)
def test_template_example_passes_preflight_and_is_stripped(tmp_path, kind):
    write_files(
        tmp_path,
        "shop/a.py",
        "tests/style_example.py",
        "tests/conftest.py",
        "app/a.py",
        "app/clock.py",
        "invoices/1.txt",
    )
    example = re.search(r"```json\n(.*)```", read_template(kind), re.DOTALL)[1]
    validate_plan(parse_plan(example, kind), tmp_path, Settings.model_validate(SEARCH))
    with pytest.raises(CrewError, match="Fill it in"):
        strip_template_notes(read_template(kind))
    filled = strip_template_notes(re.sub(r"(?m)^\[.*\]$", "<!-- mine -->", read_template(kind)))
    assert "<!-- mine -->" in filled
    assert "worked example" not in filled


def build_summary(workspace, *steps, items=None, **config):
    plan = parse_plan(dump_plan(*steps), "p")
    expanded = expand_plan(plan, items or {})
    settings = Settings.model_validate(config)
    return summarise_plan(plan, expanded, build_graph(expanded), workspace, settings, skills={"tone": 1200})


def test_summary_of_ten_thousand_items_is_short(tmp_path):
    item_step = make_step(
        for_each="d/*",
        context_files=["{{item}}"],
        target_files=["o/{{stem}}.md"],
        skills=["tone"],
        acceptance_checks=["test -s o/{{stem}}.md"],
    )
    join = make_step(2, title="Join\x1b[2J\n3. fake", context_files=["o/*.md"], executor="manager")
    text = build_summary(tmp_path, item_step, join, items={1: [Item(f"d/{n}", 9) for n in range(10_000)]})
    assert len(text) < 900
    for expected in (
        "10,000: d/0, d/1, d/2",
        "tone (1,200",
        "after    step 1",
        "test -f a.txt",
        r"\x1b[2J\n3.",
    ):
        assert expected in text
    assert "Roughly 21,000,000 tokens" in text
    assert "audit the manager's steps: the director must review" in text
    assert "PAID" not in text


def test_summary_reports_paid_engine_use(tmp_path):
    hosted = {"endpoint": "https://paid.example/v1/messages", "model": "p", "tier": "paid"}
    text = build_summary(tmp_path, make_step(), manager=hosted, engines={"spare": hosted})
    assert "The intern's steps may fall back to a PAID engine: spare" in text
    assert "Audits of the intern's steps will go to a PAID engine: manager" in text
