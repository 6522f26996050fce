"""Runs a console app without a terminal, and reads its rendered text."""

import asyncio

from tests.support.polling import wait_until


def run_console(app, script):
    async def run_session():
        async with app.run_test(size=(80, 24)) as pilot:
            await pilot.pause()
            return await script(pilot)

    return asyncio.run(run_session())


async def wait_until_async(condition):
    """Run `wait_until` without blocking the event loop. `condition` is evaluated on the loop's thread."""
    loop = asyncio.get_running_loop()

    async def evaluate():
        return condition()

    await asyncio.to_thread(wait_until, lambda: asyncio.run_coroutine_threadsafe(evaluate(), loop).result())


def render_rows(widget):
    return [widget.render_line(y).text.rstrip() for y in range(widget.size.height)]


def get_page_text(app):
    """Return the text of the whole page, including the rows that are scrolled off screen."""
    return "\n".join(app.page.render_row(index).plain for index in range(app.page.virtual_size.height))
