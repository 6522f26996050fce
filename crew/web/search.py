"""Client for SearXNG's JSON API."""

from dataclasses import dataclass

import httpx
from pydantic import BaseModel, ValidationError

from crew.settings.schema import Searxng
from crew.text import to_one_line
from crew.web.errors import WebError

TITLE_CHARS = 200
SNIPPET_CHARS = 600

_REMEDIATIONS = {
    403: "add json to search.formats in its settings.yml and restart it",
    404: "set searxng.endpoint to its /search address",
    429: "its limiter refused the request; set server.limiter to false in its settings.yml",
}


@dataclass(frozen=True, slots=True)
class SearchHit:
    title: str
    url: str
    snippet: str


class _Result(BaseModel):
    url: str | None = None
    title: str | None = None
    content: str | None = None


class _SearchResponse(BaseModel):
    results: list[_Result]
    unresponsive_engines: list[list[str]] = []


def search_web(settings: Searxng, query: str) -> list[SearchHit]:
    """Return the top `max_results` hits. An empty list means no results; a failure raises WebError."""
    response = _request_results(settings, _strip_commands(query))
    hits = []
    for result in response.results:
        if result.url and result.url.isprintable():
            title = to_one_line(result.title or "", TITLE_CHARS)
            hits.append(SearchHit(title, result.url, to_one_line(result.content or "", SNIPPET_CHARS)))
    if not hits and response.unresponsive_engines:
        engines = ", ".join(": ".join(engine) for engine in response.unresponsive_engines)
        cause = f"SearXNG's engines did not answer ({to_one_line(engines, SNIPPET_CHARS)})"
        raise WebError(cause, "wait and retry, or enable other engines in its settings.yml")
    return hits[: settings.max_results]


def _strip_commands(query: str) -> str:
    # SearXNG treats a leading ! (engine or redirect), : (language) or < (timeout) as a command.
    words = " ".join(filter(None, (word.lstrip("!:<") for word in query.split())))
    if not words:
        raise WebError("the query has no words to search for", "reword it in the plan")
    return words


def _request_results(settings: Searxng, query: str) -> _SearchResponse:
    if not settings.endpoint:
        raise WebError("web research is off", "set searxng.endpoint to a SearXNG server")
    try:
        url = httpx.URL(settings.endpoint).copy_merge_params({"q": query, "format": "json"})
        if url.path == "/":
            url = url.copy_with(path="/search")
        response = httpx.get(url, timeout=settings.timeout, trust_env=False)
    except httpx.TimeoutException:
        cause = f"SearXNG did not respond within {settings.timeout:g} s"
        raise WebError(cause, "see its log, or raise searxng.timeout") from None
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        cause = f"SearXNG cannot be reached ({error})"
        raise WebError(cause, "start it, or correct searxng.endpoint") from None
    if not response.is_success:
        remediation = _REMEDIATIONS.get(404 if response.is_redirect else response.status_code, "see its log")
        raise WebError(f"SearXNG answered {response.status_code}", remediation)
    try:
        return _SearchResponse.model_validate_json(response.content)
    except ValidationError:
        raise WebError("the response is not SearXNG's JSON", _REMEDIATIONS[404]) from None
