"""Finds syntax errors, and reports only those that no dialect of the file's language would accept."""

import json
import re
import tomllib
import warnings
from collections import Counter
from collections.abc import Iterator

from tree_sitter import Node

from crew.syntax.languages import get_grammar_name, get_suffix, parse_with_grammar

_TEMPLATE_TAG = re.compile(r"(?<![$=])\{\{[- ]*[\w.$\"]|\{%[- ]|<%[= -]")
_JSONC_PATH = re.compile(
    r"(?:^|/)(?:\.(?:vscode|devcontainer|zed)/.*|[tj]sconfig.*|.*\.(?:code-\w+|sublime-\w+)|\.\w+rc|appsettings.*"
    r"|\.?devcontainer|deno|biome|turbo|tslint|typedoc|tsdoc|rush|api-extractor|launchSettings|pyrightconfig"
    r"|\.?cspell|nx|wrangler|language-configuration)\.json$"
)
# Python 3.12 to 3.15: type parameters and aliases, nested quotes in f-strings, t-strings,
# `except A, B`, lazy imports, and unpacking in comprehensions.
_NEWER_PYTHON = re.compile(
    r"\b(?:def|class) \w+ *\[|^\s*type \w+.*=|\b(?i:r?fr?)['\"].*\{|\b(?i:r?tr?)['\"]"
    r"|^\s*except\*? [\w.]+,|^\s*lazy (?:import|from) |[\[{(]\*.* for "
)
# JavaScript's import phases and resource declarations, Go's generic methods and new(value),
# Java's module imports and unnamed patterns.
_NEWER_SYNTAX = re.compile(
    r"^\s*import (?:defer|source|module) |\busing \w+ =|^func \(.*?\) \w+\[|\bcase .*\b_\b|\bnew\("
)
# These grammars lag behind their compilers, or see code before its preprocessor does.
_INCOMPLETE_GRAMMARS = ("typescript", "tsx", "c", "cpp", "c_sharp", "rust")
_BRACKET_PAIRS = ("()", "[]", "{}")


def find_syntax_error(path: str, text: str) -> str | None:
    """Describe the first syntax error of `text`. Return None if it has none or its dialect is uncertain."""
    suffix, grammar_name = get_suffix(path), get_grammar_name(path)
    if grammar_name == "python":
        return _find_python_error(path, text)
    if grammar_name:
        return _find_tree_error(grammar_name, text)
    error = None
    if suffix == ".json" and not _JSONC_PATH.search(path):
        error = find_json_error(text)
    elif suffix == ".toml":
        error = _find_toml_error(text)
    elif suffix in (".yaml", ".yml"):
        error = _find_yaml_error(text)
    return error if error and not _TEMPLATE_TAG.search(text) else None


def find_json_error(text: str) -> str | None:
    try:
        json.loads(text, parse_constant=_reject_constant)
    except (ValueError, RecursionError) as error:
        return str(error)
    return None


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _find_toml_error(text: str) -> str | None:
    try:
        tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        has_multiline_table = re.search(r"= *\{(?:[^}\n]*$|.*, *\})", text, re.M)  # valid in TOML 1.1
        return None if has_multiline_table and text.count("{") == text.count("}") else str(error)
    return None


def _find_yaml_error(text: str) -> str | None:
    import yaml

    try:
        # Composing does not resolve tags, so an application's own (!Ref) are accepted.
        list(yaml.compose_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    except (yaml.YAMLError, RecursionError) as error:
        return " ".join(str(error).split())
    return None


def _find_python_error(path: str, text: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(text, path, "exec", dont_inherit=True)
    except SyntaxError as error:
        index = (error.lineno or 1) - 1
        if not _is_other_python_dialect(text, index):
            return _describe_error(error.msg, text, index)
        root = parse_with_grammar("python", text)
        indexes = (node.start_point.row for node in _find_error_nodes(root))
        if (index := next((i for i in indexes if not _is_other_python_dialect(text, i)), -1)) >= 0:
            return None if _TEMPLATE_TAG.search(text) else _describe_error("invalid syntax", text, index)
    except (ValueError, RecursionError, MemoryError) as error:
        return str(error) or "it is nested too deeply"
    return None


def _is_other_python_dialect(text: str, line_index: int) -> bool:
    line = _get_line(text, line_index)
    return bool(_NEWER_PYTHON.search(line) or _TEMPLATE_TAG.search(line))


def _find_tree_error(grammar_name: str, text: str) -> str | None:
    root = parse_with_grammar(grammar_name, text)
    if not root.has_error:
        return None
    node = next(_find_error_nodes(root), root)
    line = _get_line(text, node.start_point.row)
    if _TEMPLATE_TAG.search(line) or _NEWER_SYNTAX.search(line):
        return None
    if grammar_name in _INCOMPLETE_GRAMMARS or "@flow" in text:
        has_conditional_code = re.search(r"^\s*#\s*(?:if|define)", text, re.M)
        if has_conditional_code or _has_balanced_brackets(root, text):
            return None
    message = f"missing {node.type}" if node.is_missing else "invalid syntax"
    return _describe_error(message, text, node.start_point.row)


def _find_error_nodes(root: Node) -> Iterator[Node]:
    """Yield the innermost error nodes in file order."""
    stack = [root] if root.has_error else []
    while stack:
        node = stack.pop()
        if children := [child for child in node.children if child.has_error]:
            stack += reversed(children)
        else:
            yield node


def _has_balanced_brackets(root: Node, text: str) -> bool:
    """Count both the characters and the tokens, since error recovery can misread either way."""
    if all(text.count(opening) == text.count(closing) for opening, closing in map(tuple, _BRACKET_PAIRS)):
        return True
    counts: Counter[str] = Counter()
    stack = [root]
    while stack:
        node = stack.pop()
        if node.child_count:
            stack += (child for child in node.children if child.has_error or not child.is_named)
        elif not node.is_missing:
            counts.update(character for character in node.type if not node.is_named)
    return all(counts[pair[0]] == counts[pair[1]] for pair in _BRACKET_PAIRS)


def _get_line(text: str, line_index: int) -> str:
    return "".join(text.split("\n", line_index + 1)[line_index : line_index + 1])


def _describe_error(message: str, text: str, line_index: int) -> str:
    return f"{message} at line {line_index + 1}: {_get_line(text, line_index).strip()[:200]}"
