"""Detection of a streamed reply that continues after its JSON value."""

import json

# Token counts arrive last, so a reply that ends normally, even with a newline, is read to its end.
MAX_TRAILING_BLANKS = 2
MAX_TRAILING_CHARS = 80  # enough to show what followed an object


def is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


class JsonEndDetector:
    """Scans each character once. It ignores a reply that does not start with an object or an array."""

    def __init__(self) -> None:
        self._value: list[str] = []
        self._depth = 0
        self._in_string = self._is_escaped = self._is_not_json = False
        self._trailing: str | None = None

    def is_overrun(self, chunk: str) -> bool:
        if self._trailing is not None:
            self._trailing += chunk
        elif not self._is_not_json:
            self._scan_chunk(chunk)
        if not self._trailing:
            return False
        if self._trailing.isspace():
            return len(self._trailing) > MAX_TRAILING_BLANKS
        # Prose after the value may be reasoning that rejects it, so only a second object ends the stream.
        is_second_object = self._value[0] == self._trailing.lstrip()[0] == "{"
        return is_second_object and len(self._trailing) > MAX_TRAILING_CHARS

    def _scan_chunk(self, chunk: str) -> None:
        for index, char in enumerate(chunk):
            if not self._value and char not in "{[":
                if char.isspace():
                    continue
                self._is_not_json = True
                return
            self._value.append(char)
            if self._in_string:
                self._in_string = self._is_escaped or char != '"'
                self._is_escaped = char == "\\" and not self._is_escaped
                continue
            self._in_string = char == '"'
            self._depth += (char in "{[") - (char in "}]")
            if not self._depth:
                self._is_not_json = not is_json("".join(self._value))
                self._trailing = None if self._is_not_json else chunk[index + 1 :]
                return
