"""The `browser` tools: Chromium, for pages with scripts or forms. Only public addresses are reachable."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import httpx

from crew.agent import sessions
from crew.agent.context import ToolContext
from crew.agent.models import Result, ToolError
from crew.agent.tool import build_tools
from crew.agent.tools.fs import HEADER_CHARS
from crew.plan.tool_rules import find_chromium
from crew.text import to_one_line
from crew.web.address import is_public
from crew.web.download import resolve_allowed_ips, resolve_host
from crew.web.errors import WebError
from crew.web.proxy import run_filtering_proxy

if TYPE_CHECKING:
    from playwright.async_api import Locator, Page

PageAction = Callable[["Page"], Awaitable[object]]
ELEMENT_SECONDS = 5
# UDP traffic would bypass the proxy.
_FLAGS = (
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
)


def open_page(context: ToolContext, url: str) -> Result:
    """Go to a public page, and show it."""
    try:
        asyncio.run(resolve_allowed_ips(httpx.URL(url), is_public, resolve_host))  # gives a specific error
    except (WebError, OSError, ValueError, httpx.InvalidURL) as error:
        raise ToolError(f"The page was not opened: {error}") from None
    return _run_page_action(context, lambda page: page.goto(url), requires_page=False)


def read_page(context: ToolContext, start: int = 1) -> Result:
    """Show the page again, from this line."""
    return _run_page_action(context, lambda page: page.wait_for_load_state(), start=max(int(start), 1))


def click_element(context: ToolContext, name: str) -> Result:
    """Click the link, button or box with this name."""

    async def perform_click(page: "Page") -> None:
        roles = (page.get_by_role(role, name=name, exact=True) for role in ("button", "link"))
        element = await _find_visible(name, *roles, page.get_by_label(name), page.get_by_text(name))
        await element.click(timeout=ELEMENT_SECONDS * 1000)

    return _run_page_action(context, perform_click)


def type_text(context: ToolContext, name: str, text: str, enter: bool = False) -> Result:
    """Type into the field with this name, and perhaps press Enter."""

    async def fill_field(page: "Page") -> None:
        labelled = (page.get_by_label(name), page.get_by_placeholder(name))
        field = await _find_visible(name, page.get_by_role("textbox", name=name), *labelled)
        await field.fill(text, timeout=ELEMENT_SECONDS * 1000)
        if enter:
            await field.press("Enter")

    return _run_page_action(context, fill_field)


async def _find_visible(name: str, *locators: "Locator") -> "Locator":
    for locator in locators:
        if await (visible := locator.filter(visible=True)).count():
            return visible.first
    raise ToolError(f"Nothing on the page is named {name!r}.")


def _run_page_action(
    context: ToolContext, action: PageAction, *, start: int = 1, requires_page: bool = True
) -> Result:
    from playwright.async_api import Error

    if requires_page and not context.loop.page:
        raise ToolError("First call browser.open.")

    async def capture_page(page: "Page") -> tuple[str, str]:
        try:
            if requires_page and page.url == "about:blank":  # the worker has been restarted
                await page.goto(context.loop.page)
            await action(page)
            with suppress(Error):  # some pages never become idle
                await page.wait_for_load_state("networkidle", timeout=ELEMENT_SECONDS * 1000)
            await _follow_popup(page)
            return page.url, await page.locator("body").aria_snapshot()
        except Error as error:
            if page.is_closed():
                raise
            first_line = error.message.partition("\n")[0]
            reason = "It leads to no public address." if "ERR_SOCKS" in first_line else first_line
            raise ToolError(to_one_line(reason)) from None

    url, outline = sessions.run_in_session(context, "browser", lambda: _launch_page(context), capture_page)
    if url.startswith("http"):
        context.update_loop(page=url)
    lines = outline.split("\n")
    text = "\n".join(lines[start - 1 :])[: context.output_chars - HEADER_CHARS]
    end = start + text.count("\n")
    part = {"start": start, "end": end, "lines": len(lines)} if start > 1 or end < len(lines) else {}
    return Result({"url": url[:120], **part}, text)


async def _follow_popup(page: "Page") -> None:
    """Close each popup and open its URL in `page`, the only tab."""
    for popup in page.context.pages[1:]:
        url = popup.url
        await popup.close()
        if url.startswith(("http://", "https://")):
            await page.goto(url)


@asynccontextmanager
async def _launch_page(context: ToolContext) -> AsyncIterator["Page"]:
    from playwright.async_api import Error, async_playwright

    async with run_filtering_proxy(is_public, resolve_host) as proxy, async_playwright() as playwright:
        launch = partial(
            playwright.chromium.launch,
            executable_path=find_chromium(context.settings, context.environment.variables.get("PATH")),
            proxy={"server": proxy, "bypass": "<-loopback>"},  # loopback is proxied too
            args=_FLAGS,
        )
        try:
            browser = await launch(chromium_sandbox=os.geteuid() != 0)
        except Error:  # Chromium's own sandbox needs user namespaces
            browser = await launch(chromium_sandbox=False)
        async with browser:
            profile = await browser.new_context(accept_downloads=False, service_workers="block")
            profile.set_default_timeout(context.settings.agent.tool_timeout * 1000 / 2)
            yield await profile.new_page()


TOOLS = build_tools("browser", open=open_page, read=read_page, click=click_element, type=type_text)
