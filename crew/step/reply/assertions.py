"""Finds the assertions of existing tests that an attempt removes or changes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from crew.step.reply.file_types import is_test_file
from crew.step.reply.line_diff import FileDiff, Line, count_tokens, take_key
from crew.step.reply.mentions import Mentions
from crew.syntax.languages import get_grammar_name

_ASSERTION = re.compile(
    r"(?:[aA]ssert|ASSERT|\brefute)\w{0,60}[.(!<]|^(?:assert|refute)\w* (?!=)"
    r"|\b(?:EXPECT_|BOOST_|REQUIRE|CHECK)[A-Z_]{0,30}\("
    r"|(?<![\w.])(?:expect ?[.({]|verify\(|require\.[A-Z]|is_expected\b|raises\(|(?:deep|strict)Equal\()"
    r"|^\.expect\(|\bpytest\.(?:raises|warns)\(|\.(?:should\b|Should\w{0,30}[(<]|must_|wont_)"
    r"|^(?:t|s|suite)\.(?:is|not|ok|true|false|throws|(?:No)?Error(?=\(err)|\w{0,9}[eE]qual)\w{0,9}\("
    r"|^(?:(?:const|let|var) )?(?:expected|want)\w{0,30} ?(?::?=|:)"
)
_NON_ASSERTION = re.compile(r"#|//|/?\*|(?:import|from|use|using|def|fn|func|function) ")
_ANNOTATION = re.compile(r"^((?:\w+ )?\w+): [^=\n]+ =")
_BYPASS = re.compile(
    r"(?:return;?|try *[:{]|if \(?(?:[fF]alse|0)\)? *[:{]|with .*suppress\(.*|#\[should_panic.*)$"
)
_GO_FAILURE = re.compile(r"t\.(?:Error|Fatal|Fail)")
_STRING = r"""(?<!\\)"(?:\\.|[^"\\\n]){0,500}"|(?<![&\\])'(?:\\.|[^'\\\n]){0,500}'"""
_STRING_OR_COMMENT = re.compile(rf"{_STRING}| (?:#|//) .*")
_INLINE_TESTS = re.compile(r"^[ \t]*(?:#\[(?:cfg\()?test|def test_)", re.M)
_TOKEN = re.compile(rf"{_STRING_OR_COMMENT.pattern}|\d+\.\d+|\w+|[=!<>+*/%&|\[-]")
_LITERAL = re.compile(r"\d.*|(?i:true|false|none|null|nil|not|or)|\W")
MAX_ASSERTION_LINES = 40


def find_changed_assertions(diff: FileDiff, diffs: Sequence[FileDiff], mentions: Mentions) -> Iterator[Line]:
    """Yield the original lines of each assertion that no file in `diffs` still has."""
    if not (diff.before and get_grammar_name(diff.path)):
        return
    if not (is_test_file(diff.path) or _INLINE_TESTS.search(diff.before)):
        return
    yield from _find_bypassed_lines(diff)
    if not diff.removed:
        return
    removed = {line.index: line for line in diff.removed}
    new_assertions = Counter(_build_key(t, mentions) for d in diffs for _, t in _read_assertions(d.after))
    assertions = sorted(_read_assertions(diff.before), key=lambda pair: any(i in removed for i in pair[0]))
    for indexes, tokens in assertions:  # unchanged assertions are matched first
        if not take_key(new_assertions, _build_key(tokens, mentions)):
            yield from (removed[index] for index in indexes if index in removed)


def _find_bypassed_lines(diff: FileDiff) -> Iterator[Line]:
    """Yield a test's changed parameter rows, and the first assertion that a new statement bypasses."""
    for hunk in diff.hunks:
        has_bypass = any(_BYPASS.match(line.text.strip()) for line in hunk.added)
        for test in diff.find_enclosing_functions(hunk.old_index) if has_bypass or hunk.removed else ():
            if any("arametri" in decorator for decorator in test.decorators):
                added_tokens = count_tokens(hunk.added)
                rows = (line for line in hunk.removed if line.index < test.header)
                yield from (line for line in rows if count_tokens([line]) - added_tokens)
            following = (Line(index, diff.old_lines[index]) for index in range(hunk.old_index, test.end))
            if has_bypass:
                yield from islice((line for line in following if _ASSERTION.search(line.text.strip())), 1)


def _read_assertions(text: str) -> Iterator[tuple[range, list[str]]]:
    """Yield the line indexes and tokens of each assertion, with its bracketed and chained lines."""
    lines = text.split("\n")
    code = [*(_STRING_OR_COMMENT.sub("", line).strip() for line in lines), ""]
    index = 0
    while index < len(lines):
        is_go_condition = code[index].startswith("if ") and bool(_GO_FAILURE.match(code[index + 1]))
        end = index + 1
        if is_go_condition or (_ASSERTION.search(code[index]) and not _NON_ASSERTION.match(code[index])):
            end = _find_statement_end(code, index)
            tokens = _TOKEN.findall(_ANNOTATION.sub(r"\1 =", "\n".join(lines[index:end]).lstrip()))
            yield range(index, end + is_go_condition), [token for token in tokens if token[0] != " "]
        index = end


def _find_statement_end(code: list[str], start: int) -> int:
    depth = 0
    for end in range(start + 1, min(len(code), start + MAX_ASSERTION_LINES)):
        line = code[end - 1]
        depth += sum(map(line.count, "([")) - sum(map(line.count, ")]"))
        if depth <= 0 and not line.endswith(("\\", ".")) and not code[end].startswith("."):
            break
    return end


def _build_key(tokens: list[str], mentions: Mentions) -> tuple[str, ...]:
    """Mask the identifiers in `mentions`, so that a requested rename does not change the key."""
    return tuple(_normalize_token(token, mentions) for token in tokens)


def _normalize_token(token: str, mentions: Mentions) -> str:
    if token[0] in "'\"":  # an expected text may share ordinary words with the instructions by chance
        content = re.sub(r"\\(?=['\"])", "", token[1:-1])
        return re.sub(r"\w+", lambda word: "" if word[0] in mentions.code_words else word[0], content)
    return "" if token in mentions.words and not _LITERAL.fullmatch(token) else token
