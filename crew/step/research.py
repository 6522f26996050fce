"""The web research stage: runs a step's searches, fetches pages and truncates them to the budget."""

from collections.abc import Callable
from dataclasses import replace

from pydantic import TypeAdapter

from crew.plan.step import Step
from crew.settings.schema import Searxng
from crew.step.models import Gate, StepError, WebSource
from crew.web.errors import WebError
from crew.web.fetch import fetch_text
from crew.web.search import SearchHit, search_web

# Returns the run's cached value for a key, computing and storing it on a miss.
RunCache = Callable[[str, Callable[[], str]], str]

_HITS = TypeAdapter(list[SearchHit])
_PAGE_AND_NOTE = TypeAdapter(tuple[str, str])


def gather_web_sources(
    step: Step, settings: Searxng, *, budget_left: int, cache: RunCache
) -> tuple[WebSource, ...]:
    """Return one source per URL. A failed search raises StepError; a failed fetch sets `note`."""
    if len(step.web_queries) > settings.max_queries_per_step:
        max_queries, count = settings.max_queries_per_step, len(step.web_queries)
        advice = f"split it, or raise searxng.max_queries_per_step from {max_queries}"
        raise StepError(Gate.WEB, f"the step has {count} web queries: {advice}")
    sources_by_url: dict[str, WebSource] = {}
    to_fetch: set[str] = set()
    for web_query in step.web_queries:
        hits = _search_cached(web_query.query, settings, cache)
        for hit in hits:
            sources_by_url.setdefault(hit.url, WebSource(web_query.query, hit.title, hit.url, hit.snippet))
        to_fetch.update(hit.url for hit in hits[: min(web_query.fetch_top, settings.max_fetch_top)])
    sources = [_add_page(s, settings, cache) if s.url in to_fetch else s for s in sources_by_url.values()]
    return _truncate_pages(sources, budget_left)


def _search_cached(query: str, settings: Searxng, cache: RunCache) -> list[SearchHit]:
    words = " ".join(query.split())
    try:
        cached = cache(f"search {words}", lambda: _HITS.dump_json(search_web(settings, words)).decode())
    except WebError as error:
        raise StepError(Gate.WEB, f"the search for {words!r} failed: {error}") from None
    return _HITS.validate_json(cached)


def _add_page(source: WebSource, settings: Searxng, cache: RunCache) -> WebSource:
    def fetch_page() -> str:
        try:
            outcome = (fetch_text(source.url, settings), "")
        except WebError as error:  # cached too, so an unreachable page costs one timeout per run
            outcome = ("", str(error))
        return _PAGE_AND_NOTE.dump_json(outcome).decode()

    page, note = _PAGE_AND_NOTE.validate_json(cache(f"page {source.url}", fetch_page))
    return replace(source, page=page, note=note)


def _truncate_pages(sources: list[WebSource], max_chars: int) -> tuple[WebSource, ...]:
    """Divide the `budget` left after the snippets equally among pages, redistributing unused shares."""
    used_chars = sum(len(s.query + s.title + s.url + s.snippet + s.note) for s in sources)
    if sources and used_chars > max_chars:
        cause = f"the search results need {used_chars:,} characters; the context leaves {max(max_chars, 0):,}"
        advice = "give the step less context or fewer queries, or lower searxng.max_results"
        raise StepError(Gate.WEB, f"{cause}: {advice}")
    remaining_chars = max_chars - used_chars
    fitted = {source.url: source for source in sources}
    paged = sorted((source for source in sources if source.page), key=lambda source: len(source.page))
    for index, source in enumerate(paged):
        page = source.page[: remaining_chars // (len(paged) - index)]
        remaining_chars -= len(page)
        fitted[source.url] = replace(source, page=page)
    return tuple(fitted.values())
