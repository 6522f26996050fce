"""Parses and validates the reply to a step that has an output_schema."""

import json
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from crew.config_parsing import parse_strict_json
from crew.step.models import Gate, StepError
from crew.step.reply.errors import ReplyError, validate_encodable
from crew.step.reply.parse import extract_json_text
from crew.step.reply.schema_formats import FORMAT_EXAMPLES, get_format_checker

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

MAX_NUMBER_DIGITS = 1000


class _ExactNumber(Fraction):
    """A decimal that compares and divides without rounding, and prints as it was written."""

    text = ""

    def __repr__(self) -> str:
        return self.text

    __str__ = __repr__


def read_document(reply: str, path: str, schema: dict[str, Any]) -> str:
    text = extract_json_text(reply)
    try:
        document = parse_strict_json(text, parse_float=_parse_decimal)
        # A JSON escape can encode a lone surrogate.
        validate_encodable(path, json.dumps(document, ensure_ascii=False, default=str))
    except (ValueError, RecursionError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
        advice = "Reply with the JSON document alone."
        raise ReplyError(f"the reply is not valid JSON: {reason}", advice) from None
    match document:
        case {"files": [{"path": str(named), "content": str(content)}]} if named == path:
            return read_document(content, path, schema)
    if errors := _find_schema_errors(document, schema):
        raise ReplyError(f"the document does not fit the schema: {errors[0]}", "\n".join(errors[1:]))
    return text + "\n"


def _parse_decimal(text: str) -> int | Fraction:
    exponent = text.lower().partition("e")[2]
    if len(text) > MAX_NUMBER_DIGITS or abs(int(exponent or 0)) > MAX_NUMBER_DIGITS:
        raise ValueError(f"the number {text[:40]} has over {MAX_NUMBER_DIGITS} digits")
    number = _ExactNumber(Decimal(text))
    number.text = text
    return number.numerator if number.denominator == 1 else number  # 1.0 is an integer in JSON Schema


@lru_cache(maxsize=16)
def _build_validator(schema_text: str) -> "Validator":
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = json.loads(schema_text, parse_float=_parse_decimal)
    validator_class = validator_for(schema, Draft202012Validator)
    # Without a registry of its own, jsonschema fetches a remote $ref.
    return validator_class(schema, registry=Registry(), format_checker=get_format_checker())


def _find_schema_errors(document: Any, schema: dict[str, Any]) -> list[str]:
    from referencing.exceptions import Unresolvable

    try:
        return [*map(_describe_error, islice(_build_validator(json.dumps(schema)).iter_errors(document), 5))]
    except Unresolvable as error:
        cause = f"output_schema has a $ref that is not inside it: {error.ref}"
        raise StepError(Gate.HARNESS, cause) from None
    except RecursionError:
        return ["it is nested too deeply"]


def _describe_error(error: "ValidationError") -> str:
    formats = (cause.validator_value for cause in (error, *error.context) if cause.validator == "format")
    example = FORMAT_EXAMPLES.get(str(next(formats, "")))
    return f"{error.json_path}: {error.message[-200:]}" + (f"; the form is {example}" if example else "")
