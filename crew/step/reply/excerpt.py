"""Builds an excerpt of a long source file, omitting the functions unrelated to the instructions."""

from collections.abc import Iterator, Sequence

from crew.step.models import Extent
from crew.step.reply.errors import ReplyError
from crew.step.reply.file_types import is_python
from crew.step.reply.line_diff import split_tokens
from crew.step.reply.mentions import Mentions
from crew.syntax.statements import Kind, Statement, list_definitions, list_statements, walk_statements
from crew.text import format_list
from crew.workspace.diff import split_lines


def make_excerpt(path: str, text: str, mentions: Mentions, extent: Extent) -> str:
    """Return `text` without its hidden functions. Omissions are unmarked, as small models edit markers."""
    if not (hidden := _find_hidden_functions(path, text, mentions, extent)):
        return text
    lines = split_lines(text)
    containers = (stmt for stmt in walk_statements(list_statements(path, text)) if stmt.members)
    hidden_set = set(hidden)
    emptied = {c.members[-1] for c in containers if is_python(path) and hidden_set.issuperset(c.members)}
    for function in hidden:
        start, end = function.comment_start, function.end
        indent = lines[function.start][: function.node.start_point.column]
        while function not in emptied and end < len(lines) and lines[end].isspace():
            end += 1
        lines[start:end] = [""] * (end - start)
        if function in emptied:
            lines[start] = f"{indent}...\n"
    return "".join(lines)


def validate_hidden_functions(path: str, before: str, after: str, mentions: Mentions, extent: Extent) -> None:
    """Reject `after` if it drops or changes a function that the excerpt left out."""
    if hidden := _find_hidden_functions(path, before, mentions, extent):
        new_texts = {stmt.text for stmt in list_definitions(path, after)}
        if missing_names := [function.name for function in hidden if function.text not in new_texts]:
            cause = f"{path} lost {format_list(missing_names, 8)}, which the prompt did not show"
            raise ReplyError(cause, "Give only edits to it, and take no name that it already has.")


def _find_hidden_functions(path: str, text: str, mentions: Mentions, extent: Extent) -> list[Statement]:
    if extent is Extent.WHOLE:
        return []
    functions = list(_list_functions(list_statements(path, text), mentions))
    targets = [function for function in functions if mentions.has_name(function.name)]
    called = {token for function in targets for token in split_tokens(function.text)}
    called.update(name for stmt in targets if stmt.owner for name in ("__init__", "constructor", stmt.owner))
    related = mentions.code_words.union(stmt.name for stmt in targets) if extent is Extent.RELATED else ()
    return [
        function
        for function in (functions if targets else ())
        if function not in targets and function.name not in called
        if not (related and related.intersection(split_tokens(function.text)))
    ]


def _list_functions(statements: Sequence[Statement], mentions: Mentions) -> Iterator[Statement]:
    """Yield the functions that have lines of their own. A class that is named alone is shown whole."""
    for index, statement in enumerate(statements):
        adjacent = statements[max(index - 1, 0) : index + 2]
        if any(s is not statement and s.start < statement.end and statement.start < s.end for s in adjacent):
            continue
        if statement.kind is Kind.FUNCTION and statement.body:
            yield statement
        elif statement.members and statement.members[0].start > statement.header:
            has_named_member = any(mentions.has_name(s.name) for s in walk_statements(statement.members))
            if has_named_member or not mentions.has_name(statement.name):
                yield from _list_functions(statement.members, mentions)
