"""Classification of server errors. Status codes are ambiguous, so the response body is matched too."""

import json
import re

from crew.engines.call import EngineError, ErrorKind

MAX_MESSAGE_CHARS = 500

_CREDIT = re.compile(
    r"insufficient_quota|credit balance|spend(ing)?[ _]limit|usage limits|billing_error", re.I
)
_WINDOW_PATTERN = re.compile(
    r"context[ _](length|size|window|limit)|max_model_len|maximum model length|prompt (is )?too long", re.I
)
_OVERLOAD_PATTERN = re.compile(r"busy|overloaded|rate_limit|loading model", re.I)

_KIND_BY_STATUS = {
    401: ErrorKind.KEY_REFUSED,
    403: ErrorKind.KEY_REFUSED,
    404: ErrorKind.MODEL_ABSENT,
    408: ErrorKind.SERVER_ERROR,
    413: ErrorKind.OVER_WINDOW,
    429: ErrorKind.RATE_LIMITED,
    529: ErrorKind.RATE_LIMITED,
}


def classify_error(status: int, body: str) -> ErrorKind:
    """Classify a response. `status` 200 denotes an error inside a stream."""
    if status == 402 or (status < 500 and _CREDIT.search(body)):
        return ErrorKind.CREDIT_SPENT
    if status in _KIND_BY_STATUS:
        return _KIND_BY_STATUS[status]
    if _WINDOW_PATTERN.search(body):
        return ErrorKind.OVER_WINDOW
    # A 503 is a full queue on Ollama, but behind a proxy it is a dead server, which waiting does not fix.
    if status in (200, 503) and _OVERLOAD_PATTERN.search(body):
        return ErrorKind.RATE_LIMITED
    if 300 <= status < 400:
        return ErrorKind.UNREACHABLE
    return ErrorKind.REJECTED if 400 <= status < 500 else ErrorKind.SERVER_ERROR


def make_server_error(status: int, body: str, key: str | None, retry_after: str = "") -> EngineError:
    message = _extract_message(body)
    if key:
        message = message.replace(key, "[key]")
    message = "".join(char if char.isprintable() else " " for char in message[:MAX_MESSAGE_CHARS])
    message = " ".join(message.split())
    if 300 <= status < 400:
        message = "redirects are not followed; set `endpoint` to the final URL"
    prefix = "error in the reply" if status == 200 else f"HTTP {status}"
    seconds = float(retry_after) if re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", retry_after) else None
    return EngineError(classify_error(status, body), f"{prefix}: {message or 'no reason given'}", seconds)


def _extract_message(body: str) -> str:
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return body
    for field in ("error", "message"):
        if isinstance(value, dict):
            value = value.get(field, value)
    return value if isinstance(value, str) else body
