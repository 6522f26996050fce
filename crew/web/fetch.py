"""Fetching a web page as text."""

import asyncio
import time
import zlib

import httpx
from w3lib.encoding import html_to_unicode

from crew.settings.schema import Searxng
from crew.text import escape_surrogates, to_one_line
from crew.web.address import is_public
from crew.web.download import HTML_TYPES, AddressFilter, Download, Resolver, download_url, resolve_host
from crew.web.errors import WebError
from crew.web.main_text import extract_main_text

MAX_ERROR_CHARS = 200
_ERRORS = (WebError, httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, LookupError, zlib.error)


def fetch_text(
    url: str, settings: Searxng, *, allowed: AddressFilter = is_public, resolve: Resolver = resolve_host
) -> str:
    """Return up to `page_chars` of the page's main text, or raise WebError."""
    deadline = time.monotonic() + settings.timeout
    try:
        pending = download_url(url, settings.max_page_bytes, allowed, resolve)
        text = _extract_text(asyncio.run(asyncio.wait_for(pending, settings.timeout)), deadline)
    except TimeoutError:
        raise WebError(f"not fetched within {settings.timeout:g} s") from None
    except _ERRORS as error:
        # The message can contain untrusted text from the server.
        raise WebError(to_one_line(str(error), MAX_ERROR_CHARS) or "the connection broke") from None
    if not text:
        raise WebError("the page has no readable text")
    return text[: settings.page_chars]


def _extract_text(page: Download, deadline: float) -> str:
    _, text = html_to_unicode(page.content_type, page.body)
    text = escape_surrogates(text)  # a charset such as UTF-7 can decode to a lone surrogate
    is_html = page.media_type in HTML_TYPES
    return extract_main_text(text, deadline - time.monotonic()) if is_html else text.strip()
