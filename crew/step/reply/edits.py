"""Find-and-replace edits. Each must match exactly once, or the reply is rejected."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from crew.step.reply.errors import FORMAT_ADVICE, ReplyError
from crew.workspace.diff import split_lines

_SEARCH = re.compile(r"^<{5,9} ?SEARCH *$", re.M)
_DIVIDER = re.compile(r"^={7} *\n", re.M)
_REPLACE = re.compile(r"^>{5,9} ?REPLACE *$", re.M)


@dataclass(frozen=True, slots=True)
class Edit:
    find: str  # empty to append
    replace: str
    is_hunk: bool = False  # from a unified diff, where an empty `find` does not mean append


@dataclass(frozen=True, slots=True, order=True)
class Splice:
    start: int
    end: int
    text: str


def has_edit_blocks(text: str) -> bool:
    return bool(_SEARCH.search(text))


def read_edit_blocks(path: str, text: str) -> list[Edit]:
    edits = []
    for block in _SEARCH.split(text)[1:]:
        body, *after = _REPLACE.split(block[1:])
        sections = _DIVIDER.split(body)
        if len(after) != 1 or len(sections) != 2:
            advice = "Each edit has one <<<<<<< SEARCH line, one ======= line and one >>>>>>> REPLACE line."
            raise ReplyError(f"an edit of {path} is malformed", advice)
        edits.append(Edit(sections[0], sections[1]))
    return edits


def apply_edits(path: str, text: str, edits: Sequence[Edit]) -> str:
    """Apply `edits` to `text`. All are located in the original, so none matches another's output."""
    changes = [edit for edit in dict.fromkeys(edits) if edit.find != edit.replace]
    if edits and not changes:
        raise ReplyError(f"the edits leave {path} as it was", "The new text must differ from the old.")
    if text.strip() and any(edit.is_hunk and not edit.find for edit in changes):
        raise ReplyError(f"a hunk of the diff for {path} has no context lines", FORMAT_ADVICE)
    splices = sorted({_locate_edit(path, text, edit) for edit in changes if edit.find})
    if any(first.end > second.start for first, second in pairwise(splices)):
        raise ReplyError(f"two edits of {path} overlap", "Make them one edit.")
    text = apply_splices(text, splices)
    for edit in changes:
        if not edit.find:
            text = _ensure_newline(text) + _ensure_newline(edit.replace)
    return text


def apply_splices(text: str, splices: Sequence[Splice]) -> str:
    segments, offset = [], 0
    for splice in splices:
        segments += [text[offset : splice.start], splice.text]
        offset = splice.end
    return "".join([*segments, text[offset:]])


def _ensure_newline(text: str) -> str:
    return text if not text or text.endswith("\n") else text + "\n"


def _locate_edit(path: str, text: str, edit: Edit) -> Splice:
    matches = _find_exact_matches(text, edit) or _find_indented_matches(text, edit)
    if len(matches) == 1:
        return matches[0]
    quoted = edit.find.strip().partition("\n")[0][:100]
    if not matches:
        advice = "Copy it from the file exactly."
        raise ReplyError(f"{path} does not contain the text to replace: {quoted}", advice)
    lines = (text[text.rfind("\n", 0, p.start) + 1 :].partition("\n")[0][:200] for p in matches[:6])
    cause = f"the text to replace is in {len(matches)} places in {path}: {quoted}"
    advice = "Give each place its own edit, with enough whole lines to tell it from the others:"
    raise ReplyError(cause, "\n".join([advice, *lines]))


def _find_exact_matches(text: str, edit: Edit) -> list[Splice]:
    """Match `edit.find` at word boundaries (`x = 1` is not in `max = 10`); whole lines at line starts."""
    find = edit.find
    before = r"(?<![A-Za-z0-9_])" if re.match(r"\w", find, re.A) else ""
    after = r"(?![A-Za-z0-9_])" if re.match(r"\w", find[-1], re.A) else ""
    if find.endswith("\n") or (find[0] in " \t" and "\n" in find + edit.replace):
        before = r"(?<![^\n])"
    starts = (match.start() for match in re.finditer(f"{before}(?={re.escape(find)}{after})", text))
    return [Splice(start, start + len(find), _indent_replacement(text, start, edit)) for start in starts]


def _indent_replacement(text: str, start: int, edit: Edit) -> str:
    """Return `edit.replace`, indenting its continuation lines if `edit.find` omitted the indentation."""
    first, *rest = split_lines(edit.replace) or [""]
    indent = text[text.rfind("\n", 0, start) + 1 : start] if rest else ""
    if not indent.isspace() or "\n" in edit.find or rest[0].isspace():
        return edit.replace
    depth = len(rest[0]) - len(rest[0].lstrip())
    if first.rstrip().endswith((":", "{", "(", "[")) and 0 < depth <= len(indent):
        return first + "".join(indent + line if line.strip() else line for line in rest)
    if depth == 0 and rest[0][0] not in ")]}<":
        cause = f"it is not clear how far to indent this new line: {rest[0].strip()[:100]}"
        raise ReplyError(cause, "Give the old and the new lines with their indentation.")
    return edit.replace


def _find_indented_matches(text: str, edit: Edit) -> list[Splice]:
    """Match whole lines, ignoring trailing whitespace and a common indentation that `edit` omits."""
    if not edit.find.strip():
        return []
    expected = [line.rstrip() for line in split_lines(edit.find)]
    anchor = next(index for index, line in enumerate(expected) if line)
    lines = split_lines(text)
    offsets = [0, *accumulate(map(len, lines))]
    matches = []
    for start in range(len(lines) - len(expected) + 1):
        indent, match, rest = lines[start + anchor].rstrip().partition(expected[anchor])
        if not match or rest or indent.strip():
            continue
        if all(lines[start + i].rstrip() == (line and indent + line) for i, line in enumerate(expected)):
            new = "".join(indent + line if line.strip() else line for line in split_lines(edit.replace))
            end = start + len(expected)
            new = _ensure_newline(new) if lines[end - 1].endswith("\n") else new.removesuffix("\n")
            matches.append(Splice(offsets[start], offsets[end], new))
    return matches
