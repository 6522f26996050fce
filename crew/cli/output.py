"""Terminal output. Control characters are escaped here, so untrusted text cannot control the terminal."""

import json
import sys
from dataclasses import asdict, is_dataclass
from typing import Any

import typer

from crew.text import escape_controls


def print_line(text: str = "", *, colour: str | None = None, error: bool = False) -> None:
    typer.secho(escape_controls(text), fg=colour, err=error)


def print_warning(text: str) -> None:
    print_line(text, colour="yellow", error=True)


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2, default=_to_json_value))


def print_result(as_json: bool, value: object, text: str) -> None:
    print_json(value) if as_json else print_line(text)


def print_diff(diff: str) -> None:
    """Colour `diff` in a terminal. Write it unchanged to a pipe, so that it can be applied."""
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(diff.encode(errors="surrogateescape"))
        sys.stdout.flush()
        return
    for line in diff.removesuffix("\n").split("\n"):
        print_line(line.removesuffix("\r"), colour={"+": "green", "-": "red", "@": "cyan"}.get(line[:1]))


def _to_json_value(value: Any) -> object:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)
