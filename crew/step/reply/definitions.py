"""Merges a reply's definitions into a file, replacing those of the same name and adding the others."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, takewhile

from tree_sitter import Node

from crew.step.models import StepError
from crew.step.reply.edits import Splice, apply_splices
from crew.step.reply.errors import FORMAT_ADVICE, ReplyError
from crew.step.reply.line_diff import split_tokens
from crew.syntax.errors import find_syntax_error
from crew.syntax.languages import get_grammar_name, get_node_text
from crew.syntax.statements import Kind, Statement, list_statements, walk_statements
from crew.workspace.diff import split_lines

_WHOLE_FILE_ADVICE = "Give the whole file."
_OVERLOADING_GRAMMARS = ("java", "c_sharp", "cpp")
_PREAMBLE = re.compile(r"""package |#!|['"]use |#pragma |#!\[""")
_VISIBILITY = re.compile(r"export (?:default )?|pub(?:\(\w+\))? |public |protected |private ")


def merge_definitions(path: str, before: str, reply: str, *, is_requested: bool) -> str:
    """Return `before` with the definitions of `reply`; or `reply` if it is the whole file or does not parse.

    Unless `is_requested`, each definition must already exist, so that its position is unambiguous.
    """
    old, new = list_statements(path, before), list_statements(path, reply)
    if not old or not new or find_syntax_error(path, reply):
        return reply
    merger = _Merger(path, before, reply)
    if merger.is_whole_file(old, new):
        return reply
    if not (is_requested or (merger.adds_nothing(old, new) and any(s.is_definition for s in new))):
        raise ReplyError(f"the reply is only a part of {path}", FORMAT_ADVICE)
    splices = sorted(merger.merge_block(old, new), key=lambda splice: (splice.start, splice.end))
    return apply_splices("".join(merger.old_lines), splices)


class _Merger:
    def __init__(self, path: str, before: str, reply: str) -> None:
        self.path = path
        self.old_lines = split_lines(before.removesuffix("\n") + "\n")
        self.new_lines = split_lines(reply.removesuffix("\n") + "\n")
        self.offsets = [0, *accumulate(map(len, self.old_lines))]

    def is_whole_file(self, old: Sequence[Statement], new: Sequence[Statement]) -> bool:
        """Return whether `new` omits nothing of `old`, or repeats more lines than it omits."""
        new_by_key = {(stmt.owner, self._build_key(stmt)): stmt for stmt in walk_statements(new)}
        has_new_unnamed = bool(self._list_unnamed(new) - self._list_unnamed(old))
        repeated_count = omitted_count = 0
        for statement in (stmt for stmt in walk_statements(old) if not stmt.members):
            line_count = statement.end - statement.start
            if not (match := new_by_key.get((statement.owner, self._build_key(statement)))):
                omitted_count += 0 if statement.kind is Kind.OTHER and has_new_unnamed else line_count
            elif match.text == statement.text:
                repeated_count += line_count
            else:
                omitted_count += self._omits_part(statement, match)
        return omitted_count == 0 or repeated_count > omitted_count

    def adds_nothing(self, old: Sequence[Statement], new: Sequence[Statement]) -> bool:
        old_by_key = {self._build_key(stmt): stmt for stmt in old}
        return all(
            self.adds_nothing(match.members, statement.members)
            if (match := old_by_key.get(self._build_key(statement)))
            else statement.kind in (Kind.IMPORT, Kind.FILLER)
            for statement in new
        )

    def merge_block(self, old: Sequence[Statement], new: Sequence[Statement]) -> Iterator[Splice]:
        """Yield the splices that merge the statements `new` into the statements `old` of one scope."""
        old_by_key = {self._build_key(stmt): stmt for stmt in old}
        ambiguous_keys = self._find_ambiguous_keys(old, new)
        for statement in new:
            match = old_by_key.get(key := self._build_key(statement))
            if statement.kind is Kind.FILLER or (match and match.text == statement.text):
                continue
            if statement.kind is Kind.IMPORT:
                yield from self._merge_import(old, statement)
            elif key in ambiguous_keys or statement.node.start_point.column != old[0].node.start_point.column:
                raise self._make_ambiguity_error(statement)
            elif match is None:
                yield self._add_statement(old, statement)
            elif match.kind is Kind.CONTAINER and statement.kind is Kind.CONTAINER:
                yield from self._merge_container(match, statement)
            else:
                yield self._replace_statement(match, statement)

    def _build_key(self, statement: Statement) -> str:
        """Return the key that identifies `statement` within its scope."""
        if statement.is_definition:
            roles = [name for name in statement.decorators if name.endswith((".setter", ".deleter"))]
            roles += re.findall(r"\A(?:static )?([gs]et) \w+\(", statement.text)
            if get_grammar_name(self.path) in _OVERLOADING_GRAMMARS and statement.kind is Kind.FUNCTION:
                header = "".join(statement.text.partition(statement.name + "(")[2].partition(")")[:1])
                roles += split_tokens(header)
            return " ".join([statement.qualified_name, *roles])
        if statement.kind is Kind.DOCSTRING:
            return "the docstring"
        if statement.kind is Kind.IMPORT and (statement.name or get_grammar_name(self.path) == "go"):
            return f"import from {statement.name}"
        condition = statement.node.child_by_field_name("condition")
        return " ".join(split_tokens(f"if {get_node_text(condition)}" if condition else statement.text))

    def _list_unnamed(self, statements: Sequence[Statement]) -> set[str]:
        return {self._build_key(stmt) for stmt in statements if stmt.kind is Kind.OTHER}

    def _omits_part(self, old: Statement, new: Statement) -> bool:
        if old.kind is Kind.IMPORT:
            return not set(split_tokens(old.text)) <= set(split_tokens(new.text))
        has_lost_docstring = old.find_docstring() and not new.find_docstring()
        return bool(has_lost_docstring or (old.decorators and not new.decorators))

    def _find_ambiguous_keys(self, old: Sequence[Statement], new: Sequence[Statement]) -> set[str]:
        counts = Counter(map(self._build_key, old)) | Counter(map(self._build_key, new))
        keys = {key for key, count in counts.items() if count > 1}
        if get_grammar_name(self.path) == "go" and any(stmt.name == "init" for stmt in old):
            keys.add("init")  # a file may have several
        if self._list_unnamed(old) - self._list_unnamed(new):  # a change would look like an addition
            keys |= self._list_unnamed(new) - self._list_unnamed(old)
        for pair in (*pairwise(old), *pairwise(new)):
            if pair[0].end > pair[1].start:
                keys.update(map(self._build_key, pair))
        return keys

    def _merge_container(self, old: Statement, new: Statement) -> Iterator[Splice]:
        if not old.members or any(s.members and s.members[0].start == s.header for s in (old, new)):
            raise self._make_ambiguity_error(new)
        self._validate_decorators(old, new)
        old_end, new_end = _find_header_end(old), _find_header_end(new)
        old_header = "".join(self.old_lines[old.start : old_end])
        new_header = "".join(self.new_lines[new.start : new_end])
        if not set(split_tokens(new_header)) <= set(split_tokens(old_header)):
            yield self._make_splice(old.start if new.decorators else old.header, old_end, new_header)
        yield from self.merge_block(old.members, new.members)

    def _replace_statement(self, old: Statement, new: Statement) -> Splice:
        """Replace `old` with `new`, keeping the comments, decorators and docstring that `new` lacks."""
        if _has_self_parameter(new) and not _has_self_parameter(old) and not old.owner:
            raise self._make_owner_error(new)
        self._validate_decorators(old, new)
        is_declaration = old.kind is new.kind is Kind.DECLARATION
        is_collection = is_declaration and re.search(r"= *[\[{(]", old.text)
        if is_collection and not {*split_tokens(old.text)} <= {*split_tokens(new.text)}:
            raise self._make_ambiguity_error(new)  # the reply may list only the elements that it adds
        if (visibility := _VISIBILITY.match(old.text)) and not _VISIBILITY.match(new.text):
            if not old.is_stub():
                raise self._make_ambiguity_error(new)
            line, column = self.new_lines[new.header], new.node.start_point.column
            self.new_lines[new.header] = line[:column] + visibility[0] + line[column:]
        has_comments = new.comment_start < new.start
        lines = self.old_lines[old.comment_start : old.start]
        lines = self.new_lines[new.comment_start : new.start] if has_comments else lines
        lines += [] if new.decorators else self.old_lines[old.start : old.header]
        docstring, body_start = old.find_docstring(), _find_header_end(new)
        if docstring and new.body and not new.find_docstring() and new.body.start_point.row >= body_start:
            indent = self.new_lines[new.body.start_point.row][: new.body.start_point.column]
            lines += [*self.new_lines[new.start : body_start], f"{indent}{docstring.text}\n"]
            lines += self.new_lines[body_start : new.end]
        else:
            lines += self.new_lines[new.start : new.end]
        return self._make_splice(old.comment_start, old.end, "".join(lines))

    def _validate_decorators(self, old: Statement, new: Statement) -> None:
        omitted = {*old.decorators} - {*new.decorators}
        if omitted and 0 < len(new.decorators) < len(old.decorators):
            raise ReplyError(f"it is not clear whether {new.name} keeps {min(omitted)}", _WHOLE_FILE_ADVICE)

    def _merge_import(self, old: Sequence[Statement], new: Statement) -> Iterator[Splice]:
        text, tokens = "".join(self.new_lines[new.start : new.end]), set(split_tokens(new.text))
        peers = [stmt for stmt in old if self._build_key(stmt) == self._build_key(new)]
        peer_tokens = [set(split_tokens(peer.text)) for peer in peers]
        if any(tokens <= peer for peer in peer_tokens):
            return
        if len(peers) == 1 and peer_tokens[0] <= tokens:
            yield self._make_splice(peers[0].start, peers[0].end, text)
            return
        specifiers = set(_list_import_specifiers(new.node))
        repeated = specifiers & {name for peer in peers for name in _list_import_specifiers(peer.node)}
        if repeated and repeated == specifiers:
            return
        for name in map(re.escape, repeated):  # Go and JavaScript reject a second import of a name
            text = re.sub(rf"(?m)^[ \t]*{name},?\n|(?<=[{{,]) ?{name},|, ?{name}(?= ?\}})", "", text)
        index = 0
        for statement in old:
            is_import = statement.kind is Kind.IMPORT and "__future__" not in new.text
            if not (is_import or statement.kind is Kind.DOCSTRING or _PREAMBLE.match(statement.text)):
                break
            index = statement.end
        index = index or (old[0].start if old[0].comment_start == 0 else old[0].comment_start)
        yield self._make_splice(index, index, text)

    def _add_statement(self, old: Sequence[Statement], new: Statement) -> Splice:
        same_name = [stmt for stmt in walk_statements(old) if stmt.is_definition and stmt.name == new.name]
        if any(stmt.owner == new.owner for stmt in same_name) and not new.decorators:
            raise self._make_ambiguity_error(new)  # an overload, or a changed signature
        is_method = same_name or _has_self_parameter(new) or get_grammar_name(self.path) == "java"
        if new.kind is Kind.FUNCTION and not new.owner and is_method:
            raise self._make_owner_error(new)
        text = "".join(self.new_lines[new.comment_start : new.end])
        if new.kind is Kind.DOCSTRING:
            return self._make_splice(old[0].start, old[0].start, text)
        gap = "\n\n" if get_grammar_name(self.path) == "python" and not old[0].owner else "\n"
        epilogue = list(takewhile(_is_epilogue, reversed(old)))
        if not (new.is_definition and any(stmt.is_definition for stmt in old[: -len(epilogue)])):
            epilogue = [stmt for stmt in old[-1:] if self._build_key(stmt) == "if __name__ __main__"]
        if epilogue:
            return self._make_splice(epilogue[-1].comment_start, epilogue[-1].comment_start, text + gap)
        return self._make_splice(old[-1].end, old[-1].end, gap + text)

    def _make_splice(self, start_line: int, end_line: int, text: str) -> Splice:
        return Splice(self.offsets[start_line], self.offsets[end_line], text)

    def _make_ambiguity_error(self, statement: Statement) -> StepError:
        name = self._build_key(statement)[:80]
        return ReplyError(f"it is not clear where {name} goes in {self.path}", _WHOLE_FILE_ADVICE)

    def _make_owner_error(self, statement: Statement) -> StepError:
        advice = "Write it under its `class` line."
        return ReplyError(f"{statement.name} belongs to a class in {self.path}", advice)


def _is_epilogue(statement: Statement) -> bool:
    """Return whether `statement`, at the end of a file, may run or export the definitions above it."""
    is_export = statement.text.startswith("module.exports")
    return not statement.owner and (statement.kind is Kind.OTHER or is_export)


def _list_import_specifiers(node: Node) -> Iterator[str]:
    if node.type in ("import_spec", "import_specifier"):
        yield get_node_text(node)
    for child in node.named_children:
        yield from _list_import_specifiers(child)


def _find_header_end(statement: Statement) -> int:
    """Return the index of the line after the `{` or `:` that opens the body."""
    node = statement.body
    if node and node.child_count and node.children[0].type == "{":
        return node.start_point.row + 1
    while node and (node := node.prev_sibling) and "comment" in node.type:
        pass
    return node.end_point.row + 1 if node else statement.header + 1


def _has_self_parameter(statement: Statement) -> bool:
    pattern = rf"\b{re.escape(statement.name)}\(\s*(?:&(?:mut )?)?(?:self|cls)\s*[,:)]"
    return bool(re.search(pattern, statement.text[:400]))
