"""Rejects a file's new text when no instruction could have asked for it."""

import builtins
import keyword
import re
import symtable
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from crew.step.reply.errors import FORMAT_ADVICE, ReplyError, validate_encodable
from crew.step.reply.file_types import is_prose, is_python, may_be_empty
from crew.step.reply.unified_diff import is_diff
from crew.syntax.errors import find_syntax_error
from crew.syntax.languages import get_grammar_name, get_suffix
from crew.syntax.statements import Kind, list_definitions
from crew.text import format_list

_COMMENT_START = re.compile(r"\s*(?:#|//|/\*|\{/\*|<!--|--|;|\.\.\.|…|\[|\()")
_SUBJECT = (
    r"(?:code|file|content|functions?|methods?|class(?:es)?|tests?|imports?|implementation|sections?|lines)"
)
_PLACEHOLDER = re.compile(
    rf"\b(?:rest|remainder) of (?:the |your )?(?:\w+ )?{_SUBJECT}"
    rf"|(?:\.\.\.|…) ?\(?(?:existing|remaining|previous|other|original|unchanged|same)\b"
    rf"|\b(?:existing|remaining|previous|other|original) {_SUBJECT} ?(?:\.\.\.|…|here|go(?:es)? here)"
    rf"|\b(?:{_SUBJECT}|everything else|rest) (?:\w+ )?(?:unchanged|omitted|the same|as before)\b"
    r"|\bomitted for brevity|\bsame as before|^\W*unchanged\W*$",
    re.I,
)
_ELLIPSIS = re.compile(  # alone in a comment, or around a remark in any language
    r"\s*(?:(?:#|//|/\*|<!--)\s*(?:\.\.\.|…)|(?:#|//|/\*|<!--|--|\[|\()? ?(?:\.\.\. |… ?)\w[^,]*(?:\.\.\.|…))"
    r"\s*(?:\*/|-->|\]|\))?\s*"
)
_LINE_NUMBER = re.compile(r"^ *L?(\d+)(?:[:|\t→] ?| [|│] ?| +|$)", re.M)
_CODE_SUFFIXES = (".md", ".yml", ".yaml", ".html", ".css", ".sh", ".sql", ".kt", ".php", ".swift", ".vue")
_BINDING = re.compile(
    r"\s*(?:(?:async )?(?:def|class) \w+|(?:from|import) .*|[\w, ]+(?=[:=](?!=))|[\w, ]+\)?\s*(?=#|$))"
)
_FUNCTION_HEADER = re.compile(r"^[ \t]*(?:async |export )*(?:def|function) (\w+)", re.M)


def validate_not_empty(path: str, text: str) -> None:
    if not text.strip() and not may_be_empty(path):
        raise ReplyError(f"the content of {path} is empty", "Write its content.")


def validate_content(path: str, before: str | None, after: str) -> None:
    """Reject `after` if it is not file content, or does not parse although `before` did."""
    validate_encodable(path, after)
    if "\0" in after:
        raise ReplyError(f"{path} holds a NUL character", "A text file cannot hold one; write an escape.")
    if is_diff(path, after) and not (before and is_diff(path, before)):
        raise ReplyError(f"the content of {path} is a diff", FORMAT_ADVICE)
    if not is_prose(path) and after.startswith("```") and not (before or "").startswith("```"):
        raise ReplyError(f"the content of {path} begins with a fence", "Give the content without it.")
    if _has_line_numbers(path, before, after):
        raise ReplyError(f"the lines of {path} are numbered", "Give the content without line numbers.")
    _validate_no_placeholder(path, before, after)
    if (error := find_syntax_error(path, after)) and not (before and _is_dialect_unknown(path, before)):
        raise ReplyError(f"{path} does not parse: {error}")


def _is_dialect_unknown(path: str, original: str) -> bool:
    """JavaScript has many dialects, and an `original` that defines nothing does not show which it uses."""
    is_trivial = get_grammar_name(path) == "javascript" and not list_definitions(path, original)
    return is_trivial or bool(find_syntax_error(path, original))


def validate_names(path: str, before: str | None, after: str) -> None:
    """Reject a name that `after` uses without defining it any longer, or that it defines a second time."""
    if before and is_python(path):
        _validate_no_dangling_names(path, before, after)
    if before:
        _validate_no_redefinitions(path, before, after)


def _has_line_numbers(path: str, before: str | None, after: str) -> bool:
    if not _is_numbered(after) or (before and _is_numbered(before)) or get_suffix(path) in (".csv", ".tsv"):
        return False
    # A new data file may begin each line with an index.
    return bool(before or get_grammar_name(path)) or get_suffix(path) in _CODE_SUFFIXES


def _is_numbered(text: str) -> bool:
    if not _LINE_NUMBER.match(text.lstrip("\n")):
        return False
    numbers = [int(number[:9]) for number in _LINE_NUMBER.findall(text)]
    step_count = sum(second == first + 1 for first, second in pairwise(numbers))
    return step_count >= max(1, 0.8 * (len(re.findall(r"(?m)^.*\S", text)) - 1))


def _validate_no_placeholder(path: str, before: str | None, after: str) -> None:
    """Reject a new comment such as `# ... rest of the file` in `after`, unless no line was removed."""
    old, new = set((before or "").split("\n")), after.split("\n")
    has_removed_lines = any(line.strip() for line in old.difference(new))
    if (before is not None and not has_removed_lines) or (before is None and is_prose(path)):
        return
    for line in new:
        if line in old or len(line) > 160 or not _COMMENT_START.match(line):
            continue
        is_terse = (has_removed_lines and len(line.split()) <= 12) or "..." in line or "…" in line
        is_placeholder = is_terse and _PLACEHOLDER.search(line)
        if is_placeholder or (has_removed_lines and _ELLIPSIS.fullmatch(line)):
            cause = f"{path} has a placeholder in place of its content: {line.strip()}"
            raise ReplyError(cause, "Write that part out in full.")


def _validate_no_dangling_names(path: str, before: str, after: str) -> None:
    """Reject a use of a removed import, constant or function, which Python detects only at run time."""
    removed_lines = set(before.split("\n")).difference(after.split("\n"))
    bindings = (match[0] for line in removed_lines if (match := _BINDING.match(line)))
    candidates = set(re.findall(r"\w+", " ".join(bindings))) - vars(builtins).keys() - set(keyword.kwlist)
    if not candidates or "import *" in after:
        return
    try:
        new = symtable.symtable(after, path, "exec")
        undefined = {name for name in _list_global_references(new, candidates) if not _is_bound(new, name)}
        old = symtable.symtable(before, path, "exec") if undefined else new
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    if missing_names := sorted(name for name in undefined if _is_bound(old, name)):
        cause = f"{path} still uses {format_list(missing_names, 8)}, which it no longer defines or imports"
        raise ReplyError(cause, "Keep the name, or change every use of it.")


def _is_bound(module: symtable.SymbolTable, name: str) -> bool:
    symbol = module.lookup(name) if name in module.get_identifiers() else None
    return symbol is not None and (symbol.is_assigned() or symbol.is_imported())


def _list_global_references(scope: symtable.SymbolTable, names: set[str]) -> Iterator[str]:
    # Each lookup scans the scope's children, so only `names` are looked up.
    symbols = map(scope.lookup, names.intersection(scope.get_identifiers()))
    yield from (symbol.get_name() for symbol in symbols if symbol.is_referenced() and symbol.is_global())
    for child in scope.get_children():
        yield from _list_global_references(child, names)


def _validate_no_redefinitions(path: str, before: str, after: str) -> None:
    """Reject a second definition of a function, which silently wins in Python, JavaScript and Ruby."""
    old_counts, new_counts = (Counter(_FUNCTION_HEADER.findall(text)) for text in (before, after))
    if any(new_counts[name] > count for name, count in old_counts.items()):
        old_counts, new_counts = _count_functions(path, before), _count_functions(path, after)
        if repeated := [name for name, count in old_counts.items() if new_counts[name] > count]:
            advice = "Change the one that is there, or use another name."
            raise ReplyError(f"{path} already has {format_list(repeated, 8)}", advice)


def _count_functions(path: str, text: str) -> Counter[str]:
    """Count the functions with a body and no decorator, which have no reason to be defined twice."""
    functions = (stmt for stmt in list_definitions(path, text) if stmt.kind is Kind.FUNCTION and stmt.body)
    return Counter(f.qualified_name for f in functions if not f.decorators and _FUNCTION_HEADER.match(f.text))
