"""Checks the values of JSON Schema's `format` keyword."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING
from urllib.parse import quote

if TYPE_CHECKING:
    from jsonschema import FormatChecker

FORMAT_EXAMPLES = {
    "date": "2031-03-04",
    "date-time": "2031-03-04T09:30:00Z",
    "time": "09:30:00Z",
    "duration": "P1DT12H",
}

_LABEL = r"[^\W_](?:(?:[^\W_]|-){0,61}[^\W_])?"
_HOSTNAME = rf"(?=.{{1,254}}\Z){_LABEL}(?:\.{_LABEL})*"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
_EMAIL = rf'(?:{_ATOM}(?:\.{_ATOM})*|"(?:[^"\\\n]|\\.)*")@(?:{_HOSTNAME}|\[[\w:.]+\])'
_POINTER = r"(?:/(?:[^~/]|~[01])*)*"
# jsonschema checks these loosely, or only with libraries that are slow to import.
_PATTERNS = {
    "email": f"(?a){_EMAIL}",
    "idn-email": _EMAIL,
    "hostname": rf"(?a){_HOSTNAME}\.?",
    "uuid": r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "duration": r"(?a)P(?:\d+W|(?=.)(?:\d+Y)?(?:\d+M)?(?:\d+D)?"
    r"(?:T(?=.)(?:\d+H)?(?:\d+M)?(?:\d+(?:\.\d+)?S)?)?)",
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(?:0|[1-9][0-9]*)(?:#|{_POINTER})",
}


@cache
def get_format_checker() -> "FormatChecker":
    from jsonschema import Draft202012Validator, FormatChecker

    standard, checker = Draft202012Validator.FORMAT_CHECKER, FormatChecker(())
    checker.checkers.update(standard.checkers)

    def register_format(name: str, is_valid: Callable[[str], object]) -> None:
        checker.checks(name)(lambda value: not isinstance(value, str) or bool(is_valid(value)))

    def conforms_to(name: str, value: str) -> bool:
        # The libraries' patterns end in `$`, which also matches before a final newline.
        return not value.endswith("\n") and standard.conforms(value, name)

    def conforms_when_encoded(name: str, value: str) -> bool:
        return conforms_to(name, re.sub(r"[^\x00-\x7f]+", lambda match: quote(match[0]), value))

    for name, pattern in _PATTERNS.items():
        register_format(name, re.compile(pattern).fullmatch)
    for name in ("date-time", "time", "uri", "uri-reference"):
        register_format(name, partial(conforms_to, name))
    for name, ascii_name in (("url", "uri"), ("iri", "uri"), ("iri-reference", "uri-reference")):
        register_format(name, partial(conforms_when_encoded, ascii_name))
    return checker
