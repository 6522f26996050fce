"""Stops a streaming reply once it is complete or repeats itself."""

import json
import re
from collections.abc import Sequence

from crew.engines.reasoning import strip_reasoning
from crew.step.models import StepError
from crew.step.reply.edits import has_edit_blocks
from crew.step.reply.fences import parse_path_label, split_blocks
from crew.step.reply.file_types import is_prose
from crew.step.reply.parse import assign_blocks, find_unchanged_paths, parse_json_reply
from crew.step.reply.unified_diff import is_diff
from crew.syntax.errors import find_syntax_error

BLANK_CHARS = 300
LOOP_CHARS = 800
MIN_REPETITIONS = 4
MAX_PERIOD_CHARS = 1000
SCAN_INTERVAL_CHARS = 100
MAX_LABEL_WORDS = 3
_ESCAPED_BLANKS = re.compile(r"((?:\\[tnr]){40})\\?\Z")  # in a JSON string, and two tokens each


class StreamMonitor:
    """Called with each chunk; returns True to stop. Repetition that also occurs in `prompt` is allowed.

    With `is_direct`, the engine is known never to send reasoning without an opening marker.
    """

    def __init__(
        self, targets: Sequence[str], prompt: str, *, stop_loops: bool = True, is_direct: bool = False
    ) -> None:
        self.looped = False
        self._targets = targets
        self._prompt = prompt
        self._stop_loops = stop_loops
        self._is_direct = is_direct
        self._chunks: list[str] = []
        self._recent = ""
        self._unscanned_chars = 0
        self._after_fence: str | None = None

    def __call__(self, chunk: str) -> bool:
        self._chunks.append(chunk)
        self._recent = (self._recent + chunk)[-MAX_PERIOD_CHARS * MIN_REPETITIONS :]
        self._unscanned_chars += len(chunk)
        if self._unscanned_chars >= SCAN_INTERVAL_CHARS:
            self._unscanned_chars = 0
            if self._is_repeating():
                self.looped = not self._is_usable_despite_repetition()
                return True
        return self._has_prose_after_fence(chunk) and self._is_complete(self._get_certain_answer())

    def _get_certain_answer(self) -> str:
        """Return the answer so far, or "" while the text may be reasoning that has no opening marker."""
        text = "".join(self._chunks)
        first_line = text.lstrip().partition("\n")[0]
        is_file = first_line.startswith(("```", "~~~")) or parse_path_label(first_line, self._targets)
        return strip_reasoning(text, is_cut=True) or (text if self._is_direct and is_file else "")

    def _is_usable_despite_repetition(self) -> bool:
        # Only whitespace after a block means that the model has finished; repeated prose may be reasoning.
        text = "".join(self._chunks)
        answer = strip_reasoning(text) if text.rstrip().endswith("```") else self._get_certain_answer()
        return parse_json_reply(answer) is not None or self._is_complete(answer)

    def _is_repeating(self) -> bool:
        recent = self._recent
        if len(recent) >= BLANK_CHARS and recent[-BLANK_CHARS:].isspace():
            return recent[-BLANK_CHARS:] not in self._prompt
        if blanks := _ESCAPED_BLANKS.search(recent[-SCAN_INTERVAL_CHARS:]):
            return blanks[1] not in self._prompt and json.loads(f'"{blanks[1]}"') not in self._prompt
        if not self._stop_loops or len(recent) < LOOP_CHARS:
            return False
        probe, end = recent[-60:], len(recent) - 1
        while (index := recent.rfind(probe, max(0, len(recent) - 60 - MAX_PERIOD_CHARS), end)) >= 0:
            period = len(recent) - 60 - index
            span = recent[-max(LOOP_CHARS, period * MIN_REPETITIONS) :]
            if len(span) >= period * MIN_REPETITIONS and span[period:] == span[:-period]:
                return span not in self._prompt
            end = index + 59
        return False

    def _has_prose_after_fence(self, chunk: str) -> bool:
        """Return True once per fence that prose follows, which limits how often the reply is parsed."""
        recent = self._recent[-len(chunk) - 3 :]
        if "```\n" in recent:
            self._after_fence = recent.rpartition("```\n")[2]
        elif self._after_fence is not None:
            self._after_fence += chunk
        if self._after_fence is None or len(self._after_fence.split()) <= MAX_LABEL_WORDS:
            return False
        self._after_fence = None
        return True

    def _is_complete(self, answer: str) -> bool:
        if not self._targets:
            return False
        blocks, tail = split_blocks(answer, self._targets)
        try:
            assigned = assign_blocks(blocks, self._targets)
        except StepError:
            return False
        for path, block in assigned:
            may_continue = is_prose(path) and len(block.fence) == 3
            if not block.closed or may_continue or has_edit_blocks(block.text) or is_diff(path, block.text):
                return False
            if find_syntax_error(path, block.text) and block.text.count('"""') % 2:
                return False  # the fence was inside a string
        if parse_path_label(tail.strip().partition("\n")[0], self._targets):
            return False
        answered = {path for path, _ in assigned}
        answered.update(path for block in blocks for path in find_unchanged_paths(block.lead, self._targets))
        return answered.issuperset(self._targets)
