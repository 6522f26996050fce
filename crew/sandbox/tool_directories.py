"""Locates the runtimes and dependency caches of language tools, which are not on PATH."""

import os
import re
import sys
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from crew.environment import RELOCATION_VARIABLES
from crew.sandbox.tool_config import GO_ENVIRONMENT, MAVEN_SETTINGS, POETRY_CONFIG

# All paths are relative to HOME.
_POETRY_CACHE = f"{'Library/Caches' if sys.platform == 'darwin' else '.cache'}/pypoetry"
POETRY_ENVIRONMENTS = f"{_POETRY_CACHE}/virtualenvs"
READ_ONLY = (
    ".local/lib .local/share/mise .config/mise .tool-versions .rustup .cargo/bin .cargo/registry .cargo/git "
    "go/pkg/mod go/pkg/sumdb .m2/repository .m2/wrapper .nuget/packages .gem/ruby .local/share/gem/ruby "
    "Library/Python .local/share/uv/python .cache/node/corepack .local/share/pnpm Library/pnpm "
    f".yarn/berry/cache {POETRY_ENVIRONMENTS}"
).split()
# Their tools fail unless they can write to them. An overlay discards the writes; a copy starts them empty.
WRITTEN_CACHES = (".cache/uv", ".cache/go-build")


class ToolDirectories:
    """Maps a default path in HOME to the path that the user's variables and configs give it."""

    def __init__(self, homes: Sequence[Path], variables: Mapping[str, str]) -> None:
        # Java takes the home directory from the account, whatever HOME says.
        maven_home = next((home / ".m2" for home in homes if os.path.isdir(home / ".m2")), homes[0] / ".m2")
        self._locations = {Path(): homes[0], Path(".m2"): maven_home}
        for name, default in RELOCATION_VARIABLES.items():
            if os.path.isabs(location := variables.get(name, "")):
                self._locations[Path(default.replace(".cache/pypoetry", _POETRY_CACHE))] = Path(location)
        for default, configured in self._read_configured_locations():
            location = re.sub(r"^(~|\$\{user\.home\})(?=/)", lambda _: str(homes[0]), configured.strip())
            if os.path.isabs(location):
                self._locations.setdefault(Path(default), Path(location))

    def locate_path(self, home_path: str) -> Path:
        path = Path(home_path)
        base = next(parent for parent in (path, *path.parents) if parent in self._locations)
        return self._locations[base] / path.relative_to(base)

    def _read_configured_locations(self) -> Iterator[tuple[str, str]]:
        with suppress(OSError, ValueError, AttributeError):
            poetry = tomllib.loads(self.locate_path(POETRY_CONFIG).read_text("utf-8"))
            yield _POETRY_CACHE, str(poetry.get("cache-dir"))
            yield POETRY_ENVIRONMENTS, str(poetry.get("virtualenvs", {}).get("path"))
        with suppress(OSError, ValueError):
            uv = tomllib.loads(self.locate_path(".config/uv/uv.toml").read_text("utf-8"))
            yield ".cache/uv", str(uv.get("cache-dir"))
        with suppress(OSError, ElementTree.ParseError):
            maven = ElementTree.parse(self.locate_path(MAVEN_SETTINGS))
            yield ".m2/repository", maven.findtext("{*}localRepository", "")
        with suppress(OSError, ValueError):
            go = dict(re.findall(r"(?m)^(\w+)=(.*)", self.locate_path(GO_ENVIRONMENT).read_text("utf-8")))
            yield "go", go.get("GOPATH", "").partition(os.pathsep)[0]
            yield "go/pkg/mod", go.get("GOMODCACHE", "")
