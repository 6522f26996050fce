"""JSON for the dataclasses that are stored in Redis and in `.crew/`."""

from functools import cache
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

T = TypeVar("T")


@cache
def _get_adapter(value_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(value_type)


def encode_json(value: Any, value_type: Any = None) -> bytes:
    return _get_adapter(value_type or value.__class__).dump_json(value)


def decode_json(value_type: type[T], text: bytes) -> T:
    value: T = _get_adapter(cast(Any, value_type)).validate_json(text)
    return value
