"""Joins a step's JSON inputs into one CSV or JSONL file, with no model."""

import csv
import io
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from crew.config_parsing import parse_strict_json
from crew.plan.step import Step
from crew.step.models import Gate, Inputs, StepError
from crew.workspace.models import TextFile

MAX_DEPTH = 100
# Spreadsheets skip whitespace before a formula, and East Asian locales accept full-width signs.
_FORMULA = re.compile(r"[\t\r\n]|[\s\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(?:[.,][0-9]+)*")


@dataclass(frozen=True, slots=True)
class _Number:
    """A JSON number as source text, because conversion to float would round it."""

    text: str


def collect_records(step: Step, inputs: Inputs) -> dict[str, str]:
    records = [(file.path, record) for file in inputs.context for record in _read_records(file)]
    fields = dict.fromkeys(name for _, record in records for name in record)
    source = "source"
    while source in fields:
        source = f"_{source}"
    rows = [{source: step.collected.get(path, path), **record} for path, record in records]
    if step.collect == "csv":
        columns = [source, *fields]
        lines = (_format_row(row.get(column) for column in columns) for row in rows)
        return dict.fromkeys(step.targets, _format_row(columns) + "".join(lines))
    return dict.fromkeys(step.targets, "".join(f"{_dump_json(row, -1)}\n" for row in rows))


def _read_records(file: TextFile) -> list[dict[str, Any]]:
    texts = [file.text]
    if file.path.lower().endswith((".jsonl", ".ndjson")):
        texts = [line for line in file.text.split("\n") if line.strip()]
    try:
        values = [_parse_json(text) for text in texts]
    except (ValueError, RecursionError) as error:
        reason = f"it is nested over {MAX_DEPTH} deep" if isinstance(error, RecursionError) else error
        cause = f"{file.path} is not valid JSON: {reason}"
        raise StepError(Gate.CONTEXT, cause, "Fix that file, or exclude it from the pattern.") from None
    records = (record for value in values for record in (value if isinstance(value, list) else [value]))
    return [record if isinstance(record, dict) else {"value": record} for record in records]


def _parse_json(text: str) -> object:
    value = parse_strict_json(text, parse_float=_Number, parse_int=_Number)
    _dump_json(value).encode()  # raises on deep nesting and lone surrogates while the path is known
    return value


def _dump_json(value: object, depth: int = 0) -> str:
    if depth > MAX_DEPTH:
        raise RecursionError
    match value:
        case _Number(text):
            return text
        case dict():
            members = (f"{_dump_json(key)}: {_dump_json(child, depth + 1)}" for key, child in value.items())
            return "{" + ", ".join(members) + "}"
        case list():
            return "[" + ", ".join(_dump_json(element, depth + 1) for element in value) + "]"
    # Some line readers also split at these three characters, which JSON does not escape.
    encoded = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x85\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", encoded)


def _format_row(values: Iterable[object]) -> str:
    # The writer quotes a CR only if its own line ending has one, and a bare CR would begin a new row.
    line = io.StringIO()
    csv.writer(line, lineterminator="\r\n").writerow(map(_format_cell, values))
    return line.getvalue().removesuffix("\r\n") + "\n"


def _format_cell(value: object) -> str:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value) else value
    return "" if value is None else _dump_json(value)
