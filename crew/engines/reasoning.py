"""Separates a model's reasoning from its answer, for servers that send both as the reply's content."""

import re
from collections.abc import Iterator

from crew.engines.json_end import is_json

_TAG = r"(?:(?:\w+[:|])?think(?:ing|_fast(?:er)?|:\w+)?|thought|reasoning)"
_OPENING = (
    rf"<{_TAG}>"  # most families, with a prefix in Seed and MiniMax
    r"|\[THINK\]"  # Mistral
    r"|(?:<\|start\|>assistant)?<\|channel\|>analysis(?:<\|message\|>)?"  # gpt-oss
    r"|<\|channel>"  # Gemma
    r"|◁think▷|<\|open\|>think<\|sep\|>"  # Kimi
    r"|<\|(?:START_THINKING|begin_of_thought|plamo:begin_think:plamo)\|>"  # Cohere, OpenThinker, PLaMo
)
_CLOSING = (
    rf"</{_TAG}>"
    r"|\[/THINK\]"
    r"|<\|channel\|>(?:final|commentary)[^\n]{0,100}?<\|message\|>"
    r"|assistantfinal"  # the same header, from a server that drops special tokens
    r"|<channel\|>"
    r"|◁/think▷|<\|close\|>think<\|sep\|>"
    r"|<\|(?:END_THINKING|end_of_thought|plamo:end_think:plamo)\|>"
)
_MARKER = re.compile(f"{_OPENING}|{_CLOSING}", re.I)
_CLOSING_MARKER = re.compile(_CLOSING, re.I)
_LEADING_OPENING = re.compile(rf"\s*(?:{_OPENING})", re.I)
# Granite's markers are ordinary prose, so the second counts only in a reply that begins with the first.
_GRANITE = re.compile(r"\s*Here(?:'s| is) my thought process:.*?(?:Here(?:'s| is) my response:|\Z)", re.S)
_ANSWER_START = re.compile(
    r"\s*(?:<answer>|<response>|<\|(?:START_RESPONSE|START_TEXT|begin_of_solution|open\|>response<\|sep)\|>)"
)
_ANSWER_END = re.compile(
    r"(?:</answer>|</response>"
    r"|<\|(?:return|end|call|END_RESPONSE|END_TEXT|end_of_solution|close\|>response<\|sep)\|>)\s*\Z"
)
_TOKEN = re.compile(
    r"^ {0,3}(?P<fence>`{3,}|~{3,})(?P<info>(?!assistantfinal) ?[\w{./])?"
    r"|^(?P<edit_start><{5,} SEARCH)|^(?P<edit_end>>{5,} REPLACE)"
    r'|[{\[,:] *"(?:[^"\\\n]|\\.)*+"(?=\s*[,:}\]])|^ *"(?:[^"\\\n]|\\.)*+"(?=\s*[,:}\]])'  # a JSON string
    rf"|(?P<opening>{_OPENING})|(?P<closing>{_CLOSING})",
    re.I | re.M,
)
_CONTEXT_CHARS = 200

# By endpoint and model: whether every reply that ran to its end had no unopened closing marker.
_answers_directly: dict[tuple[str, str], bool] = {}


def strip_reasoning(reply: str, *, is_cut: bool = False) -> str:
    """Return the answer in `reply`, or "" if the reasoning never ends.

    A marker inside a fenced block, an edit block or a JSON string is content. With `is_cut`, a reply
    that has no marker and is not JSON may be reasoning whose closing marker never came, so it gives "".
    """
    answer = reply
    if granite := _GRANITE.match(answer):
        answer = answer[granite.end() :]
    answer = _remove_answer_start(answer)
    while _MARKER.search(answer) and not is_json(answer) and (end := _find_reasoning_end(answer, is_cut)):
        answer = _remove_answer_start(answer[end:])
    if answer == reply:
        return "" if is_cut and not is_json(reply) else reply
    return _ANSWER_END.sub("", answer)


def record_finished_reply(endpoint: str, model: str, reply: str) -> None:
    """Record whether `reply`, which had no schema and ended normally, started inside reasoning."""
    is_direct = bool(_LEADING_OPENING.match(reply)) or strip_reasoning(reply) == reply
    _answers_directly[endpoint, model] = is_direct and _answers_directly.get((endpoint, model), True)


def is_known_to_answer_directly(endpoint: str, model: str) -> bool:
    """False until shown otherwise: a chat template may open the reasoning itself, in the prompt."""
    return _answers_directly.get((endpoint, model), False)


def _remove_answer_start(text: str) -> str:
    return text[start.end() :] if (start := _ANSWER_START.match(text)) else text


def _find_reasoning_end(text: str, is_cut: bool) -> int:
    """Return the offset after the reasoning at the head of `text`, or 0 if there is none."""
    opening = _LEADING_OPENING.match(text)
    offset = opening.end() if opening else 0
    body = text[offset:]
    has_block = is_content_pair = is_open = False
    enclosed_ends = []
    depth = 0
    for token, depth in _scan_tokens(body):
        has_block |= depth > 0
        if token["opening"] and not depth:
            # A pair of markers after a block is an example in a Markdown file that nests its fences.
            is_content_pair = has_block and not opening
            is_open |= not has_block and body[token.start() - 1 : token.start()] == "\n"
        elif token["closing"] and depth:
            enclosed_ends.append(token.end())
        elif token["closing"] and is_content_pair:
            is_content_pair = False
        elif token["closing"]:
            return offset + token.end()
    if is_cut:  # an open fence is no sign of an abandoned draft here
        return len(text) if opening or is_open else 0
    # The reasoning may have left a fence open, around a draft that it abandoned.
    for end in enclosed_ends[:3] if depth else ():
        if _is_whole_answer(body[end:]):
            return offset + end
    if opening and (closing := _CLOSING_MARKER.search(body)):
        return offset + closing.end()
    return len(text) if opening or is_open else 0


def _is_whole_answer(text: str) -> bool:
    depths = [depth for _, depth in _scan_tokens(text)]
    return is_json(text) or (any(depths) and not depths[-1])


def _scan_tokens(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """Yield each fence, edit delimiter and unquoted marker, with the count of blocks open after it."""
    fences: list[str] = []
    is_in_edit = False
    for token in _TOKEN.finditer(text):
        preceding = text[max(0, token.start() - _CONTEXT_CHARS) : token.start()]
        if fence := token["fence"]:
            if not fences:
                fences.append(fence)
            elif fence.startswith(fences[-1]):
                introduces_example = len(fence) == 3 and len(fences) == 1 and preceding.rstrip()[-1:] == ":"
                if token["info"] or introduces_example:
                    fences.append(fence)
                else:
                    fences.pop()
        elif token["edit_start"] or token["edit_end"]:
            is_in_edit = bool(token["edit_start"]) and not fences
        elif not token.lastgroup or _is_quoted(preceding, text[token.end() : token.end() + 2]):
            continue
        yield token, len(fences) + is_in_edit


def _is_quoted(preceding: str, following: str) -> bool:
    """Whether a marker ends a string literal or an inline code span."""
    quote = following[:1]
    return quote in ('"', "'", "`") and following != "``" and quote in preceding.rpartition("\n")[2]
