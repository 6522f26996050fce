"""Validation of a step's tool namespaces against this machine."""

import shutil
from collections.abc import Iterator, Sequence
from importlib.util import find_spec

from crew.settings.schema import Settings

_MACOS_CHROME = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
_CHROMIUMS = ("chromium", "chromium-browser", "google-chrome", _MACOS_CHROME)


def find_tool_errors(names: Sequence[str], settings: Settings, search_path: str) -> Iterator[str]:
    agent = settings.agent
    for name in dict.fromkeys(names):
        if name not in agent.namespaces:
            yield f"tools: unknown namespace {name[:80]!r}; there are {', '.join(agent.namespaces)}"
        elif name in agent.mcp and not shutil.which(agent.mcp[name].command[0], path=search_path):
            yield f"tools: the program of agent.mcp.{name}, {agent.mcp[name].command[0]!r}, is not on PATH"
    if "browser" in names and not find_spec("playwright"):
        yield "tools: browser needs Playwright; in LocalCrew's clone, run: pip install '.[browser]'"
    if "browser" in names and not find_chromium(settings, search_path):
        yield "tools: browser needs Chromium; install it, or set agent.browser"


def find_chromium(settings: Settings, search_path: str | None) -> str | None:
    names = [settings.agent.browser] if settings.agent.browser else _CHROMIUMS
    return next(filter(None, (shutil.which(name, path=search_path) for name in names)), None)
