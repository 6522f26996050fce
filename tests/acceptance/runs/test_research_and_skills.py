"""Web research, skills, learning and the ledger, in whole runs."""

import hashlib
import json

import pytest

from tests.support.cli_harness import make_step
from tests.support.loopback_site import make_page, run_site
from tests.support.scripted_server import ErrorReply

PROPOSAL = {"name": "say-ok", "description": "For any file", "body": "Always say ok.", "rationale": "Why"}


@pytest.fixture
def searxng(cli):
    with run_site() as site:
        cli.config["searxng"] = {"endpoint": f"{site.url}/search"}
        yield site


def script_proposal(cli, answer):
    """Make the manager propose `answer`. Return the list that records its proposal calls."""
    proposal_calls = []

    def reply(call):
        if call.is_audit:
            return cli.generate_reply(call)
        proposal_calls.append(call)
        return answer if isinstance(answer, ErrorReply) else json.dumps({"proposal": answer})

    cli.manager.reply = reply
    return proposal_calls


def test_repeated_query_is_cached_and_prompts_include_skill(cli, searxng):
    hit = {"title": "A page", "url": f"{searxng.url}/private", "content": "a telling snippet"}
    searxng.pages["/search"] = make_page(json.dumps({"results": [hit]}), "application/json")
    cli.write_file(".claude/skills/tone/SKILL.md", "---\ndescription: Brevity\n---\nKeep it short.\n")
    cli.write_file(".claude/skills/bad/SKILL.md", "---\nnever closed\n")
    fields = {"web_queries": [{"query": "kv cache", "fetch_top": 1}], "skills": ["tone"]}
    cli.write_plan(*(make_step(n, f"{n}.md", **fields) for n in (1, 2, 3)))
    cli.run_crew("run")
    assert [visit.path.partition("?")[0] for visit in searxng.requests] == ["/search"]
    prompts = [call.prompt for call in (*cli.intern.calls, *cli.manager.calls)]
    assert ["a telling snippet" in prompt and "Keep it short." in prompt for prompt in prompts] == [True] * 6
    (source,) = json.loads(cli.read_file(".crew/web/step_3.json"))["sources"]
    assert (source["url"], source["page"], bool(source["note"])) == (hit["url"], "", True)
    listing = cli.run_json("skills")
    assert ([skill["name"] for skill in listing["skills"]], list(listing["broken"])) == (["tone"], ["bad"])


def test_failed_search_fails_step_without_model_call(cli, searxng):
    searxng.pages["/search"] = make_page("Forbidden", status=403)
    cli.write_plan(make_step(1, "a.md", web_queries=[{"query": "kv cache"}]))
    assert "search.formats" in cli.run_crew("run", exit_code=1)
    assert (cli.read_statuses(), cli.count_executor_calls()) == ({"1": "FAILED"}, {})
    assert "no failed attempt" in cli.run_crew("propose-skill", "--step", 1, exit_code=1)


def test_approved_skill_proposal_is_used_on_resume(cli):
    cli.config["skills"]["auto_propose"] = True
    proposal_calls = script_proposal(cli, PROPOSAL)
    cli.write_plan(make_step(1, "a.txt"))
    cli.replies["a.txt"] = ["a wrong word\n"] * 3 + ["ok\n"]
    assert "crew approve-skill --name say-ok" in cli.run_crew("run", exit_code=1)
    assert "a wrong word" in proposal_calls[0].prompt
    assert "no step 9" in cli.run_crew("approve-skill", "--name", "say-ok", "--attach", 9, exit_code=1)
    assert not cli.has_path(".claude")
    assert "crew run --resume" in cli.run_crew("approve-skill", "--name", "say-ok", "--attach", 1)
    assert "approve-skill" not in cli.read_file(".crew/run_report.md")
    cli.run_crew("run", "--resume")
    assert "Always say ok." in cli.intern.calls[-1].prompt
    assert len(proposal_calls) == 1
    (line,) = cli.read_ledger()
    assert (line["outcome"], line["skill_proposal"]) == ("completed", "say-ok")
    assert line["plan_sha"] == hashlib.sha256(cli.read_file("plan.json").encode()).hexdigest()
    calls = cli.read_events("model_called")
    assert line["tokens"] == {"local": sum(c["prompt_tokens"] + c["reply_tokens"] for c in calls), "paid": 0}


def test_failed_proposal_and_unwritable_ledger_do_not_fail_run(cli):
    cli.config["skills"]["auto_propose"] = True
    cli.config["run"]["ledger"] = str(cli.write_file("a-file", "") / "ledger.jsonl")
    proposal_calls = script_proposal(cli, ErrorReply(400))
    cli.write_plan(make_step(1, "a.txt"))
    cli.replies["a.txt"] = ["no\n", "ok\n"]
    cli.run_crew("run")
    assert len(proposal_calls) == 1
    script_proposal(cli, PROPOSAL)
    assert cli.run_json("propose-skill", "--step", 1) == {"proposal": "say-ok"}
    assert "A skill is proposed" in cli.run_crew("report")
    cli.run_crew("reject-skill", "--name", "say-ok")
    assert not cli.has_path(".crew/skill_proposals/say-ok")
    assert cli.read_state()["skill_proposal"] == ""
    assert "+ok" in cli.read_file(cli.run_json("report", "--html")["file"])
