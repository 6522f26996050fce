"""The `web` tools: search, and fetch from public addresses."""

from crew.agent.context import ToolContext
from crew.agent.models import Result, ToolError
from crew.agent.tool import build_tools
from crew.web.errors import WebError
from crew.web.fetch import fetch_text
from crew.web.search import search_web


def search_pages(context: ToolContext, query: str) -> Result:
    """Search the web."""
    try:
        hits = search_web(context.settings.searxng, query)
    except WebError as error:
        raise ToolError(f"The search failed: {error}") from None
    return Result({"hits": len(hits)}, "\n\n".join(f"{hit.title}\n{hit.url}\n{hit.snippet}" for hit in hits))


def fetch_page(context: ToolContext, url: str) -> Result:
    """Show the text of a public page."""
    try:
        return Result({"url": url}, fetch_text(url, context.settings.searxng))
    except WebError as error:
        raise ToolError(f"The page was not fetched: {error}") from None


TOOLS = build_tools("web", search=search_pages, fetch=fetch_page)
