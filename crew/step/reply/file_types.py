"""Classifies files by name."""

import re

from crew.syntax.languages import get_suffix

_PROSE_SUFFIXES = ("", ".md", ".markdown", ".mdx", ".qmd", ".rmd", ".rst", ".txt", ".adoc")
_EMPTY_BY_CONVENTION = ("__init__.py", "__init__.pyi", "py.typed", ".gitkeep", ".keep", ".nojekyll")
_FENCE_LANGUAGES = {".py": "python", ".pyi": "python", ".md": "markdown", ".txt": "", ".yml": "yaml"}
_TEST_PATH = re.compile(
    r"(?:^|[/_.-])(?:tests?|specs?)(?:[/_.-]|$)|(?:Tests?|Spec|[a-z]IT)\.\w+$|(?:^|/)Test[A-Z]"
)


def get_fence_language(path: str) -> str:
    suffix = get_suffix(path)
    return _FENCE_LANGUAGES.get(suffix, suffix[1:] if suffix[1:].isalnum() else "")


def is_python(path: str) -> bool:
    return get_fence_language(path) == "python"


def is_prose(path: str) -> bool:
    """Return whether `path` is a text document, which may hold fenced blocks of its own."""
    return get_suffix(path) in _PROSE_SUFFIXES


def is_test_file(path: str) -> bool:
    return bool(_TEST_PATH.search(path))


def may_be_empty(path: str) -> bool:
    return path.rpartition("/")[2] in _EMPTY_BY_CONVENTION
