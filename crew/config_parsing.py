"""Reads and parses hand-written files (plans, configs, briefs), with errors that locate each problem."""

import json
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from crew.errors import CrewError, validate_unicode
from crew.text import decode_utf8

MAX_DEPTH = 100

Location = tuple[str | int, ...]


def read_text(file: Path, kind: str, max_bytes: int) -> str:
    """Read UTF-8 `file` without its BOM and with LF newlines. `kind` names it in errors, such as "plan"."""
    return decode_text(read_bytes(file, kind, max_bytes), file, kind)


def read_bytes(file: Path, kind: str, max_bytes: int) -> bytes:
    subject = f"The {kind} {file}"
    try:
        with file.open("rb") as stream:
            data = stream.read(max_bytes + 1)
    except IsADirectoryError:
        raise CrewError(f"{subject} is a directory.", "Specify the path of a file.") from None
    except FileNotFoundError:
        raise CrewError(f"{subject} does not exist.", "Check the path, or create the file.") from None
    except OSError as error:
        raise CrewError(f"{subject} cannot be read: {error.strerror}.", "Check its permissions.") from None
    if len(data) > max_bytes:
        size = f"{max_bytes >> 20} MB" if max_bytes % (1 << 20) == 0 else f"{max_bytes:,} bytes"
        raise CrewError(f"{subject} is larger than the limit of {size}.", "Make it shorter, or split it.")
    return data


def decode_text(data: bytes, file: Path, kind: str) -> str:
    try:
        return decode_utf8(data).replace("\r\n", "\n").replace("\r", "\n")
    except ValueError as error:
        raise CrewError(f"The {kind} {file} {error}.", "Save it as UTF-8.") from None


def parse_strict_json(text: str, **number_parsers: Any) -> Any:
    """As `json.loads`, but a duplicate key, NaN and Infinity raise ValueError."""
    return json.loads(
        text, object_pairs_hook=_build_unique_dict, parse_constant=_reject_constant, **number_parsers
    )


def parse_json(text: str, name: str) -> Any:
    try:
        document = parse_strict_json(text)
    except RecursionError:
        raise _make_depth_error(name) from None
    except json.JSONDecodeError as error:
        raise CrewError(
            f"{name} is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}.",
            "Correct it there. JSON takes straight double quotes, and no comments or trailing commas.",
        ) from None
    except ValueError as error:
        raise CrewError(f"{name} is not valid JSON: {error}.", "Correct it and try again.") from None
    _validate_depth(document, name)
    if re.search(r"\\u[dD][89a-fA-F]", text):  # an escape can spell half of a surrogate pair
        validate_unicode(json.dumps(document, ensure_ascii=False), name)
    return document


def parse_toml(text: str, name: str) -> dict[str, Any]:
    # tomllib takes quadratic time over the parts of one dotted key.
    if any(line.count(".") > MAX_DEPTH for line in re.findall(r"""(?m)^[ \t\[]*[\w\-."' \t]+[=\]]""", text)):
        raise _make_depth_error(name)
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise _make_depth_error(name) from None
    except ValueError as error:
        raise CrewError(
            f"{name} is not valid TOML: {error}.",
            "Correct it there. Text goes in straight quotes, and each key and [section] is given once.",
        ) from None
    _validate_depth(document, name)
    return document


def _build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key[:80]!r} is given twice in one object")
        members[key] = value
    return members


def _reject_constant(word: str) -> None:
    raise ValueError(f"{word} is not a number")


def _validate_depth(document: Any, name: str) -> None:
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        if not containers:
            return
        level = [
            child for item in containers for child in (item.values() if isinstance(item, dict) else item)
        ]
    raise _make_depth_error(name)


def _make_depth_error(name: str) -> CrewError:
    return CrewError(f"{name} is nested more than {MAX_DEPTH} levels deep.", "Flatten it.")


@dataclass(frozen=True)
class Problem:
    location: Location
    message: str

    def __str__(self) -> str:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.location)
        return f"{path.removeprefix('.')}: {self.message}" if path else self.message


def describe_unknown_key(key: str, valid: Iterable[str]) -> str:
    valid = list(valid)
    nearest = get_close_matches(key.lower()[:80], valid, n=1, cutoff=0.5)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"the keys here are {', '.join(valid)}"
    return f"unknown key {key[:80]!r}; {hint}"


def list_problems(error: ValidationError, model: type[BaseModel]) -> list[Problem]:
    """Return one problem per invalid location. No value is quoted, since it may be a misplaced secret."""
    errors_by_location: dict[Location, list[tuple[bool, str]]] = {}
    for detail in error.errors(include_url=False, include_input=False):
        location, keys = _locate_error(detail, model)
        unknown = detail["type"] == "extra_forbidden"
        message = describe_unknown_key(str(detail["loc"][-1]), keys) if unknown else _format_message(detail)
        wrong_type = detail["type"].endswith("_type") or detail["type"] == "literal_error"
        errors_by_location.setdefault(location, []).append((wrong_type, message))
    # Each member of a union reports its own error. Keep those of the member that the value resembles.
    outer = {location[:length] for location in errors_by_location for length in range(len(location))}
    problems = []
    for location, errors in errors_by_location.items():
        if location in outer and all(wrong_type for wrong_type, _ in errors):
            continue
        first, *others = dict.fromkeys(message for _, message in errors)
        alternatives = [first, *(other.removeprefix("must be ") for other in others)]
        problems.append(Problem(location, ", or ".join(alternatives)))
    return problems


_MESSAGES = {
    "missing": "is required",
    "string_type": "must be text, in quotes",
    "string_unicode": "must be valid Unicode text",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "must be a whole number"),
    **dict.fromkeys(("float_type", "float_parsing", "finite_number"), "must be a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "must be true or false"),
    **dict.fromkeys(("list_type", "tuple_type"), "must be a list, in [brackets]"),
    **dict.fromkeys(("dict_type", "model_type", "model_attributes_type"), "must be an object with keys"),
}


def _format_message(detail: ErrorDetails) -> str:
    if detail["type"] in ("too_short", "string_too_short") and detail["ctx"]["min_length"] == 1:
        return "must not be empty"
    sentence = re.sub(r"^(Value error, |Assertion failed, )| after validation", "", detail["msg"])
    return _MESSAGES.get(detail["type"]) or re.sub(r"^\w+ should", "must", sentence)


def _locate_error(detail: ErrorDetails, model: type[BaseModel]) -> tuple[Location, list[str]]:
    """Return the error's location without pydantic's union labels, and the keys that are valid there."""
    location: list[str | int] = []
    keys: list[str] = []
    kinds: list[Any] = [model]
    for index, part in enumerate(detail["loc"], 1):
        kinds = [member for kind in kinds for member in _list_member_types(kind)]
        fields = {
            field.alias or name: field.annotation
            for kind in kinds
            if isinstance(kind, type) and issubclass(kind, BaseModel)
            for name, field in kind.model_fields.items()
        }
        keys = list(fields)
        if part in fields:
            kinds = [fields[str(part)]]
        elif isinstance(part, int):
            kinds = [item for kind in kinds if get_origin(kind) in (list, tuple) for item in get_args(kind)]
        elif values := [get_args(kind)[1] for kind in kinds if get_origin(kind) is dict]:
            kinds = values
        elif not (index == len(detail["loc"]) and detail["type"] in ("extra_forbidden", "missing")):
            continue
        location.append(part)
    return tuple(location), keys


def _list_member_types(kind: Any) -> list[Any]:
    """Return the member types of the union or annotated type `kind`."""
    if get_origin(kind) in (None, list, tuple, dict):
        return [kind]
    return [member for argument in get_args(kind) for member in _list_member_types(argument)]
