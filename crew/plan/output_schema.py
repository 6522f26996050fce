"""Finds the mistakes in an output_schema that would let a wrong document pass."""

import json
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from crew.text import to_one_line

_TYPE_NAMES = ("string", "number", "integer", "boolean", "array", "object", "null")
_TYPE_ALIASES = {"str": "string", "text": "string", "int": "integer", "float": "number", "bool": "boolean"}
_WRAPPER_KEYS = ("response_format", "json_schema", "schema", "function", "parameters", "input_schema")
_DEFINITION_KEYS = ("$defs", "definitions")
_SUBSCHEMA_MAPS = {"properties", "patternProperties", "dependentSchemas", "dependencies", *_DEFINITION_KEYS}
_SUBSCHEMA_VALUES = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "propertyNames"),
    *("additionalProperties", "unevaluatedProperties"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}
# Keywords that constrain nothing alone, with those that OpenAPI adds.
_ANNOTATIONS = {
    *("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$comment"),
    *(*_DEFINITION_KEYS, "title", "description", "default", "deprecated", "readOnly", "writeOnly"),
    *("examples", "contentEncoding", "contentMediaType", "contentSchema", "then", "else", "minContains"),
    *("maxContains", "example", "nullable", "discriminator", "xml", "externalDocs", "comment"),
}
_SYNONYMS = {
    "regex": "pattern",
    "choices": "enum",
    "options": "enum",
    "fields": "properties",
    "minvalue": "minimum",
    "maxvalue": "maximum",
}
_FORMATS = ("date", "date-time", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid")


@lru_cache(maxsize=64)
def find_schema_error(text: str) -> str | None:
    """Return the first error in the JSON Schema `text`, as the rest of a sentence about it."""
    from jsonschema import Draft7Validator, Draft202012Validator, SchemaError, validators

    schema = json.loads(text)
    if not isinstance(schema.get("$schema", ""), str):
        return "is not a JSON Schema: $schema must be text"
    validator = validators.validator_for(schema, Draft202012Validator)
    # Draft 4 reads the exclusive limits as a part of minimum and maximum.
    keywords = {*validator.VALIDATORS, "required", "exclusiveMinimum", "exclusiveMaximum"}
    all_keywords = {*keywords, *Draft7Validator.VALIDATORS, *Draft202012Validator.VALIDATORS}
    if wrapper_path := _find_wrapped_schema(schema):
        return f"is an API request's wrapper, not a JSON Schema; give only the value of {wrapper_path}"
    if keywords.isdisjoint(schema):
        return f"has no validation keyword, so any JSON would pass; write {_build_example(schema)}"
    try:
        validator.check_schema(schema)
        for path, subschema in _walk_subschemas(schema, "$"):
            if error := next(_find_keyword_errors(subschema, keywords, all_keywords, text), None):
                return f"at {path}, {error}"
    except SchemaError as error:
        example = f"; a schema is written as {_build_example({})}"
        return f"is not a JSON Schema at {error.json_path}: {error.message}{example}"
    except RecursionError:
        return "is nested too deeply"
    if outside := re.search(r'(?<!\\)"\$ref": "(?!#)([^"]*)', text):
        return f"refers to {outside[1]!r}, which is never fetched; put it under $defs"
    return None


def _find_wrapped_schema(schema: dict[str, Any]) -> str:
    path = []
    while "properties" not in schema and (
        key := next((key for key in _WRAPPER_KEYS if isinstance(schema.get(key), dict)), None)
    ):
        path.append(json.dumps(key))
        schema = schema[key]
    return ".".join(path) if schema.keys() & {"type", "properties", "$ref", "anyOf"} else ""


def _walk_subschemas(schema: Any, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(schema, list):
        for index, element in enumerate(schema):
            yield from _walk_subschemas(element, f"{path}[{index}]")
    elif isinstance(schema, dict):
        yield path, schema
        for key, value in schema.items():
            if key in _SUBSCHEMA_VALUES:
                yield from _walk_subschemas(value, f"{path}.{key}")
            elif key in _SUBSCHEMA_MAPS and isinstance(value, dict):
                for name, member in value.items():
                    yield from _walk_subschemas(member, f"{path}.{key}.{to_one_line(name, 40)}")


def _find_keyword_errors(
    schema: dict[str, Any], keywords: set[str], all_keywords: set[str], root_text: str
) -> Iterator[str]:
    for key, value in schema.items():
        if key in keywords or key in _ANNOTATIONS or key.lower().startswith("x-") or f'"#/{key}' in root_text:
            continue
        if key in all_keywords:
            yield f'{key!r} is ignored in this draft of JSON Schema; set "$schema" to a draft that has it'
        elif expected := _find_near_keyword(key, keywords):
            yield f"{key!r} is not a keyword and would be ignored; write {expected!r} or 'x-{key}'"
        elif _get_field_schema(value):
            yield f'the field {key!r} is outside "properties"; write {_build_example({key: value})}'
    if (name := schema.get("format")) and name not in _FORMATS:
        for expected in _FORMATS:
            if _normalize_name(name) == _normalize_name(expected):
                yield f"the format {name!r} is unknown and would be ignored; write {expected!r}"


def _find_near_keyword(key: str, keywords: Collection[str]) -> str | None:
    from rapidfuzz.distance import OSA

    name = _normalize_name(key)
    distance, nearest = min(
        (OSA.distance(name, _normalize_name(keyword)), keyword) for keyword in (*keywords, *_ANNOTATIONS)
    )
    # One edit turns a short keyword into an unrelated word: `not` into `note`.
    if distance <= min(2, len(nearest.lstrip("$")) // 4):
        return nearest
    extensions = [keyword for keyword in keywords if len(name) >= 3 and keyword.lower().startswith(name)]
    return _SYNONYMS.get(name) or min(sorted(extensions), key=len, default=None)


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _get_field_schema(value: Any) -> dict[str, Any] | None:
    """Return the schema that `value` stands for, if it reads as the type of a field."""
    if isinstance(value, dict):
        return value if value.get("type") in _TYPE_NAMES else None
    name = _TYPE_ALIASES.get(value, value) if isinstance(value, str) else None
    if name in _FORMATS:
        return {"type": "string", "format": name}
    return {"type": name} if name in _TYPE_NAMES else None


def _build_example(fields: dict[str, Any]) -> str:
    names = [name for name in fields if not name.startswith("$")][:3]
    properties = {name: _get_field_schema(fields[name]) or {"type": "string"} for name in names}
    properties = properties or {"total": {"type": "number"}}
    return json.dumps({"type": "object", "properties": properties, "required": list(properties)})
