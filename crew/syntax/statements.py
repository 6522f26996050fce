"""The statements of a source file, in one model for every language."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from tree_sitter import Node

from crew.syntax.languages import get_grammar_name, get_node_text, parse_with_grammar


class Kind(Enum):
    FUNCTION = auto()  # also a method, and a test case such as it("adds", ...)
    CONTAINER = auto()  # a class, interface, impl block, namespace or test suite
    DECLARATION = auto()  # a variable, constant, field, type or macro
    IMPORT = auto()
    DOCSTRING = auto()
    FILLER = auto()  # stands in for a body, as `pass` does
    OTHER = auto()


@dataclass(frozen=True, slots=True, eq=False)
class Statement:
    """Line indexes count from 0, and `end` is exclusive."""

    kind: Kind
    name: str  # of a definition; for an import, its source if it has one
    owner: str  # the dotted names of the containers around it, or a Go method's receiver type
    comment_start: int  # the first line of the comments directly above it
    start: int  # the first line of its decorators
    header: int  # the first line after its decorators
    end: int
    decorators: tuple[str, ...]
    members: tuple["Statement", ...]  # of a container
    node: Node
    body: Node | None

    @property
    def is_definition(self) -> bool:
        return self.kind in (Kind.FUNCTION, Kind.CONTAINER, Kind.DECLARATION)

    @property
    def qualified_name(self) -> str:
        return f"{self.owner}.{self.name}" if self.owner else self.name

    @property
    def text(self) -> str:
        return get_node_text(self.node)

    def list_body_statements(self) -> tuple["Statement", ...]:
        return _read_statements(self.body, self.qualified_name) if self.body else ()

    def find_docstring(self) -> "Statement | None":
        """Return the docstring of a Python function."""
        return next((stmt for stmt in self.list_body_statements()[:1] if stmt.kind is Kind.DOCSTRING), None)

    def is_stub(self) -> bool:
        """Return whether this is a function whose body has only fillers and a docstring."""
        has_block = self.kind is Kind.FUNCTION and self.body is not None and self.body.type in _BLOCKS
        return has_block and all(s.kind in (Kind.FILLER, Kind.DOCSTRING) for s in self.list_body_statements())


_KIND_BY_TYPE = {
    node_type: kind
    for kind, node_types in {
        Kind.FUNCTION: "function_definition function_declaration generator_function_declaration "
        "function_item function_signature function_signature_item method method_declaration "
        "method_definition method_signature abstract_method_signature singleton_method "
        "constructor_declaration",
        Kind.CONTAINER: "class class_definition class_declaration abstract_class_declaration class_specifier "
        "struct_specifier struct_declaration record_declaration interface_declaration trait_item impl_item "
        "module mod_item internal_module namespace_definition namespace_declaration "
        "file_scoped_namespace_declaration",
        Kind.DECLARATION: "assignment assignment_expression lexical_declaration variable_declaration "
        "declaration "
        "field_declaration field_definition public_field_definition property_declaration property_signature "
        "type_declaration type_alias_declaration type_definition type_item var_declaration const_declaration "
        "const_item static_item struct_item enum_item enum_declaration enum_specifier macro_definition "
        "preproc_def preproc_function_def",
        Kind.IMPORT: "import_statement import_from_statement future_import_statement import_declaration "
        "use_declaration using_directive preproc_include",
    }.items()
    for node_type in node_types.split()
}
_WRAPPERS = ("decorated_definition", "export_statement", "template_declaration", "expression_statement")
_DECLARATORS = ("variable_declarator", "variable_declaration", "type_spec", "var_spec", "const_spec")
_FUNCTION_VALUES = ("arrow_function", "function_expression", "do_block", "block")
_BLOCKS = ("block", "statement_block", "compound_statement", "constructor_body", "body_statement")
_CONDITIONAL_BLOCKS = ("statement_list", "preproc_ifdef", "preproc_if", "preproc_else")
_DECORATORS = ("decorator", "attribute_item")
_TEST_CALL = re.compile(r"(?:RSpec\.)?[xf]?(?:(describe|context|suite)|it|test|specify)(?:\.\w+)?")
_REQUIRE = re.compile(r"""(?:(?:const|let|var) [^=]+= *)?require(?:_relative)?[ (]+(['"][^'"]+['"])\)?;?""")
FILLER = re.compile(
    r"(?:pass|\.\.\.|…|(?:todo|unimplemented)!\(.*\)|raise NotImplemented\w*\b.*"
    r"|(?:throw new|panic\().*(?:(?i:not ?implemented|unimplemented|todo)|UnsupportedOperation).*);?"
)
_MAX_DEPTH = 50


@lru_cache(maxsize=8)
def list_statements(path: str, text: str) -> tuple[Statement, ...]:
    """Return the top-level statements of `text`; none if `path` has no grammar."""
    grammar_name = get_grammar_name(path)
    return _read_statements(parse_with_grammar(grammar_name, text), "") if grammar_name else ()


def walk_statements(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Yield `statements` and the members of the containers among them, in file order."""
    for statement in statements:
        yield statement
        yield from walk_statements(statement.members)


def list_definitions(path: str, text: str) -> list[Statement]:
    """Return the definitions of `text` that are not local to a function, in file order."""
    return [stmt for stmt in walk_statements(list_statements(path, text)) if stmt.is_definition]


def _read_statements(block: Node, owner: str, depth: int = 0) -> tuple[Statement, ...]:
    statements: list[Statement] = []
    preceding: list[Node] = []  # the comments and decorators directly above the next statement
    previous_end = block.start_point.row + 1 if block.child_count and block.children[0].type == "{" else 0
    for node in _list_children(block):
        if preceding and _get_end_line(preceding[-1]) < node.start_point.row:
            preceding = [child for child in preceding if child.type in _DECORATORS]
        if "comment" in node.type or node.type in _DECORATORS:
            if node.start_point.row >= previous_end:
                preceding.append(node)
            continue
        statements.append(_read_statement(node, preceding, owner, depth, is_first=not statements))
        preceding, previous_end = [], statements[-1].end
    return tuple(statements)


def _list_children(block: Node) -> Iterator[Node]:
    skipped = [block.child_by_field_name(field) for field in ("name", "condition")]
    for node in block.named_children:
        if node.type in _CONDITIONAL_BLOCKS:
            yield from _list_children(node)
        elif node not in skipped:
            yield node


def _read_statement(node: Node, preceding: list[Node], owner: str, depth: int, is_first: bool) -> Statement:
    decorators = [child for child in preceding if child.type in _DECORATORS]
    inner = node
    while inner.type in _WRAPPERS and inner.named_child_count:
        decorators += [child for child in inner.named_children if child.type == "decorator"]
        inner = inner.child_by_field_name("declaration") or inner.named_children[-1]
    decorators += _list_inner_decorators(inner)
    kind, name, body = _classify_node(inner, is_first)
    if receiver := inner.child_by_field_name("receiver") if kind is Kind.FUNCTION else None:
        owner = re.sub(r"\[.*\]|[()*]", " ", get_node_text(receiver)).split()[-1]
    members: tuple[Statement, ...] = ()
    if kind is Kind.CONTAINER and body and depth < _MAX_DEPTH:
        members = _read_statements(body, f"{owner}.{name}" if owner else name, depth + 1)
    start, end = min(child.start_point.row for child in (node, *decorators)), _get_end_line(node)
    return Statement(
        kind,
        name,
        owner,
        comment_start=min(start, preceding[0].start_point.row) if preceding else start,
        start=start,
        header=_get_header_line(inner, decorators) if decorators else start,
        end=end,
        decorators=tuple(get_node_text(child).partition("(")[0] for child in decorators),
        members=members,
        node=node,
        body=body,
    )


def _list_inner_decorators(node: Node) -> list[Node]:
    """Return the annotations that Java, C# and JavaScript keep inside the definition's node."""
    if not (first := node.named_child(0) if node.named_child_count else None):
        return []
    if first.type == "modifiers":
        return [child for child in first.named_children if child.type.endswith("annotation")]
    types = ("decorator", "attribute_list")
    return [child for child in node.named_children if child.type in types] if first.type in types else []


def _get_header_line(node: Node, decorators: list[Node]) -> int:
    name_node = node.child_by_field_name("name") or node
    return min(name_node.start_point.row, max(map(_get_end_line, decorators)))


def _get_end_line(node: Node) -> int:
    return node.end_point.row + (node.end_point.column > 0)


def _classify_node(node: Node, is_first: bool) -> tuple[Kind, str, Node | None]:
    """Return the kind, name and body of `node`."""
    kind = _KIND_BY_TYPE.get(node.type, Kind.OTHER)
    if kind is Kind.IMPORT:
        source = node.child_by_field_name("module_name") or node.child_by_field_name("source")
        return kind, get_node_text(source), None
    if kind in (Kind.FUNCTION, Kind.CONTAINER):
        body = node if node.type.startswith("file_scoped") else node.child_by_field_name("body")
        return kind, _find_name(node)[0], body
    if node.start_point.row == node.end_point.row and (required := _REQUIRE.fullmatch(get_node_text(node))):
        return Kind.IMPORT, required[1], None
    if kind is Kind.DECLARATION:
        name, declarator = _find_name(node)
        value = declarator.child_by_field_name("value") or declarator.child_by_field_name("right")
        if value and value.type in _FUNCTION_VALUES:
            return Kind.FUNCTION, name, value.child_by_field_name("body")
        return kind if name else Kind.OTHER, name, None
    if node.type in ("call", "call_expression") and (test := _classify_test_call(node)):
        return test
    if is_first and node.type == "string" and node.children[0].type == "string_start":
        return Kind.DOCSTRING, "", None
    return Kind.FILLER if FILLER.fullmatch(get_node_text(node)) else Kind.OTHER, "", None


def _find_name(node: Node) -> tuple[str, Node]:
    """Return the name that `node` defines, and the innermost declarator that has it."""
    if node.type == "impl_item":
        parts = (get_node_text(node.child_by_field_name(field)) for field in ("trait", "type"))
        return " for ".join(filter(None, parts)), node
    while True:
        if name_node := next(filter(None, map(node.child_by_field_name, ("name", "left", "property"))), None):
            return get_node_text(name_node.child_by_field_name("property") or name_node), node
        inner = node.child_by_field_name("declarator")
        inner = inner or next((child for child in node.named_children if child.type in _DECLARATORS), None)
        if inner is None:
            return get_node_text(node) if node.type.endswith("identifier") else "", node
        node = inner


def _classify_test_call(node: Node) -> tuple[Kind, str, Node | None] | None:
    """Treat `describe("title", ...)` and `it("title", ...)` as definitions of that title."""
    callee = node.child_by_field_name("function") or node.child_by_field_name("method")
    arguments = node.child_by_field_name("arguments")
    call = _TEST_CALL.fullmatch(get_node_text(callee))
    if not (call and arguments and arguments.named_child_count):
        return None
    title = arguments.named_children[0]
    callback = node.child_by_field_name("block") or arguments.named_children[-1]
    if title == callback or not ("string" in title.type or callback.type in _FUNCTION_VALUES):
        return None
    kind = Kind.CONTAINER if call[1] else Kind.FUNCTION
    return kind, get_node_text(title).strip("'\"`"), callback.child_by_field_name("body")
