"""Maps a file name to its language and parses text with that language's bundled grammar."""

import importlib
import posixpath
from functools import cache, lru_cache

from tree_sitter import Language, Node, Parser

_SUFFIXES = {
    "python": ".py .pyi",
    "javascript": ".js .jsx .mjs .cjs",
    "typescript": ".ts .mts .cts",
    "tsx": ".tsx",
    "go": ".go",
    "rust": ".rs",
    "java": ".java",
    "c": ".c",
    "cpp": ".cc .cpp .cxx .h .hh .hpp .hxx",
    "c_sharp": ".cs",
    "ruby": ".rb .rake .gemspec",
}
_GRAMMAR_BY_SUFFIX = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}


def get_suffix(path: str) -> str:
    """Return the lower-case extension of `path`, with its dot."""
    return posixpath.splitext(path)[1].lower()


def get_grammar_name(path: str) -> str | None:
    return _GRAMMAR_BY_SUFFIX.get(get_suffix(path))


@lru_cache(maxsize=8)  # several gates read the same two versions of a file
def parse_with_grammar(grammar_name: str, text: str) -> Node:
    """Return the root node of `text`. The tree has error nodes where the text does not parse."""
    return Parser(load_grammar(grammar_name)).parse(text.encode(errors="replace")).root_node


@cache
def load_grammar(grammar_name: str) -> Language:
    if grammar_name in ("typescript", "tsx"):
        module = importlib.import_module("tree_sitter_typescript")
        return Language(getattr(module, f"language_{grammar_name}")())
    return Language(importlib.import_module(f"tree_sitter_{grammar_name}").language())


def get_node_text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""
