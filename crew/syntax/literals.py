"""Locates the comments and string literals of a source file."""

from dataclasses import dataclass
from functools import cache

from tree_sitter import Query, QueryCursor

from crew.syntax.languages import get_grammar_name, load_grammar, parse_with_grammar

_NODE_TYPES = {
    "comment": "comment line_comment block_comment",
    "string": "string string_literal raw_string_literal interpreted_string_literal verbatim_string_literal "
    "template_string heredoc_body",
}


@dataclass(frozen=True, slots=True)
class Literal:
    """A comment or string. `start` and `end` are (line index, byte column)."""

    is_comment: bool
    start: tuple[int, int]
    end: tuple[int, int]


def find_literals(path: str, text: str, start_line: int, end_line: int) -> list[Literal]:
    """Return the comments and strings that overlap the lines from `start_line` up to `end_line`."""
    if not (grammar_name := get_grammar_name(path)):
        return []
    cursor = QueryCursor(_build_query(grammar_name))
    cursor.set_point_range((start_line, 0), (end_line, 0))
    return [
        Literal(kind == "comment", node.start_point, node.end_point)
        for kind, nodes in cursor.captures(parse_with_grammar(grammar_name, text)).items()
        for node in nodes
    ]


@cache
def _build_query(grammar_name: str) -> Query:
    grammar = load_grammar(grammar_name)
    patterns = (
        f"({node_type}) @{kind}"
        for kind, node_types in _NODE_TYPES.items()
        for node_type in node_types.split()
        if grammar.id_for_node_kind(node_type, True)
    )
    return Query(grammar, " ".join(patterns))
