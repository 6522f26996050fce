"""Token estimates and truncation for tool results, which the MCP client pays for."""

import re
from itertools import accumulate, takewhile

from crew.text import escape_controls

# Overestimates on purpose: hashes, paths and Japanese use more tokens per character than prose.
_FRAGMENT = re.compile(r" ?[A-Za-z][a-z]{0,3}| {2,8}| ?[^\s\d]|.", re.DOTALL)
_ELLIPSIS = "\n[…]\n"


def estimate_tokens(text: str) -> int:
    return sum(map(_estimate_piece, _FRAGMENT.findall(text)))


def truncate_end(text: str, max_tokens: int) -> str:
    """Keep the start of `text`, up to `max_tokens`."""
    fragments = _FRAGMENT.findall(escape_controls(text[: 8 * max_tokens + 1]))
    if sum(map(_estimate_piece, fragments)) <= max_tokens:
        return "".join(fragments)
    return "".join(_take_pieces(fragments, max_tokens - estimate_tokens("…"))) + "…"


def truncate_middle(text: str, max_tokens: int) -> str:
    """Keep both ends of `text`, where totals and remediations are, up to `max_tokens`."""
    if len(text) > 16 * max_tokens:  # no piece is longer than eight characters
        text = f"{text[: 8 * max_tokens]}\n{text[-8 * max_tokens :]}"
    if estimate_tokens(text := escape_controls(text)) <= max_tokens:
        return text
    fragments, token_budget = _FRAGMENT.findall(text), max_tokens - estimate_tokens(_ELLIPSIS)
    head, tail = (
        _take_pieces(fragments, token_budget - token_budget // 3),
        _take_pieces(fragments[::-1], token_budget // 3),
    )
    return "".join([*head, _ELLIPSIS, *reversed(tail)])


def _take_pieces(fragments: list[str], max_tokens: int) -> list[str]:
    totals = accumulate(map(_estimate_piece, fragments))
    return list(takewhile(lambda fragment: next(totals) <= max_tokens, fragments))


def _estimate_piece(fragment: str) -> int:
    return 1 if fragment.isascii() else len(fragment[-1].encode(errors="replace"))
