"""Searches against a mock that returns SearXNG's documented responses, and a step's web research."""

import json
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from crew.plan.step import Step, WebQuery
from crew.settings.schema import Searxng
from crew.step.models import Gate, StepError
from crew.step.research import gather_web_sources
from crew.web.errors import WebError
from crew.web.fetch import fetch_text
from crew.web.search import SearchHit, search_web
from tests.support.loopback_site import make_endless_page, make_page, make_redirect, run_site


def make_results_page(*results, unresponsive=()):
    return make_page(
        json.dumps({"results": results, "unresponsive_engines": unresponsive}), "application/json"
    )


@pytest.fixture
def site():
    with run_site() as site:
        hits = ({"title": name, "url": f"{site.url}/{name}", "content": f"about {name}"} for name in "abcd")
        site.pages = {
            "/search": make_results_page(*hits),
            "/a": make_page("a" * 3000),
            "/b": make_page("b" * 50),
            "/d": make_page("d"),
        }
        yield site


@pytest.fixture
def pages_are_public(monkeypatch):
    monkeypatch.setattr("crew.step.research.fetch_text", partial(fetch_text, allowed="127.0.0.1".__eq__))


def run_research(site, *queries, char_budget=100_000, cache=None, **settings):
    cache = {} if cache is None else cache

    def get_or_compute(key, compute):
        if key not in cache:
            cache[key] = compute()
        return cache[key]

    step = Step("1", 1, "Research", "Write.", ("out.md",), (), web_queries=queries)
    return gather_web_sources(
        step, Searxng(**{"endpoint": site.url} | settings), budget_left=char_budget, cache=get_or_compute
    )


def count_chars(sources):
    return sum(len(s.query + s.title + s.url + s.snippet + s.page + s.note) for s in sources)


@pytest.mark.parametrize("path", ["", "/", "/search", "/search?language=ja"])
def test_endpoint_may_be_an_origin(site, path):
    hits = search_web(Searxng(endpoint=site.url + path, max_results=1), "kv")
    assert hits == [SearchHit("a", f"{site.url}/a", "about a")]


def test_query_commands_are_stripped(site):
    search_web(Searxng(endpoint=site.url), "!! !g :fr <3 std::map a&format=csv\n日本")
    sent = parse_qs(urlsplit(site.requests[0].path).query)
    assert sent == {"q": ["g fr 3 std::map a&format=csv 日本"], "format": ["json"]}
    with pytest.raises(WebError, match="no words"):
        search_web(Searxng(endpoint=site.url), "!!")


def test_sparse_results_and_partial_engine_failure_succeed(site):
    results = ({"title": "no url"}, {"url": "u", "title": "two\nlines", "content": None})
    site.pages["/search"] = make_results_page(*results, unresponsive=[["bing", "timeout"]])
    assert search_web(Searxng(endpoint=site.url), "kv") == [SearchHit("two lines", "u", "")]
    site.pages["/search"] = make_results_page()
    assert run_research(site, WebQuery("kv")) == ()


@pytest.mark.parametrize(
    ("answer", "remediation"),
    [
        (make_page("Forbidden", status=403), "search.formats"),
        (make_page("Too Many Requests", status=429), "server.limiter"),
        (make_page("", status=500), "500: see its log"),
        (make_redirect("/a"), "searxng.endpoint"),
        (make_page("<html>", "text/html"), "not SearXNG's JSON"),
        (make_page("[]", "application/json"), "not SearXNG's JSON"),
        (make_results_page(unresponsive=[["google", "CAPTCHA"]]), "google: CAPTCHA"),
        (lambda visit: None, "cannot be reached"),
    ],
)
def test_failed_search_fails_step_with_remediation_and_is_not_cached(site, answer, remediation):
    site.pages["/search"], cache = answer, {}
    with pytest.raises(StepError, match=remediation) as raised:
        run_research(site, WebQuery("kv"), cache=cache)
    assert raised.value.failure.gate is Gate.WEB
    assert (len(site.requests), cache) == (1, {})


def test_timeout_or_unset_endpoint_names_setting(site):
    site.pages["/search"] = make_endless_page(b"", b"", interval_seconds=1)
    with pytest.raises(StepError, match=r"searxng\.timeout"):
        run_research(site, WebQuery("kv"), timeout=0.1)
    with pytest.raises(StepError, match=r"searxng\.endpoint"):
        run_research(site, WebQuery("kv"), endpoint="")


def test_private_page_is_noted_and_keeps_snippet(site):
    first = run_research(site, WebQuery("kv", fetch_top=1))[0]
    assert (first.snippet, first.page, first.note) == ("about a", "", "not a public address")
    assert len(site.requests) == 1


def test_queries_and_pages_are_cached_per_run(site, pages_are_public):
    cache = {}
    sources = run_research(site, WebQuery("kv cache"), WebQuery("other", fetch_top=9), cache=cache)
    assert [(len(s.page), s.note) for s in sources] == [
        (3000, ""),
        (50, ""),
        (0, "the server answered 404"),
        (0, ""),
    ]
    run_research(site, WebQuery(" kv  cache", fetch_top=3), cache=cache)
    assert [urlsplit(visit.path).path for visit in site.requests] == ["/search", "/search", "/a", "/b", "/c"]


def test_pages_are_trimmed_to_budget_but_snippets_are_not(site, pages_are_public):
    listing_chars = count_chars(run_research(site, WebQuery("kv")))
    for max_chars, lengths in ((0, [0, 0]), (60, [30, 30]), (500, [450, 50])):
        sources = run_research(site, WebQuery("kv", fetch_top=2), char_budget=listing_chars + max_chars)
        assert [len(source.page) for source in sources[:2]] == lengths
        assert count_chars(sources) == listing_chars + max_chars
    with pytest.raises(StepError, match="max_results"):
        run_research(site, WebQuery("kv"), char_budget=listing_chars - 1)


def test_too_many_queries_are_rejected_before_searching(site):
    with pytest.raises(StepError, match="max_queries_per_step"):
        run_research(site, WebQuery("one"), WebQuery("two"), max_queries_per_step=1)
    assert not site.requests


def test_bundled_settings_enable_json_search():
    settings = yaml.safe_load((Path(__file__).parents[3] / "config/searxng/settings.yml").read_text())
    assert "json" in settings["search"]["formats"]
    assert settings["server"]["limiter"] is False
