"""Placeholder substitution for for_each steps."""

import posixpath
import re
from collections.abc import Callable
from typing import NamedTuple

from crew.workspace.paths import clean_path


class ItemValues(NamedTuple):
    item: str
    dir: str
    name: str
    stem: str
    slug: str
    part: str

    @classmethod
    def from_path(cls, path: str, part: int = 1) -> "ItemValues":
        directory, _, name = path.rpartition("/")
        stem = name.rpartition(".")[0] or name
        return cls(path, directory or ".", name, stem, path.replace("/", "_"), str(part))


Renderer = Callable[[ItemValues], str]

PLACEHOLDER = re.compile(r"\{\{(" + "|".join(ItemValues._fields) + r")\}\}")


def has_placeholder(template: str) -> bool:
    return "{{" in template and PLACEHOLDER.search(template) is not None


def compile_text(template: str) -> Renderer:
    """Parse `template` once into a renderer. Substituted text is never expanded again."""
    segments = PLACEHOLDER.split(template)
    if len(segments) == 1:
        return lambda _: template
    segments[::2] = [text.replace("{", "{{").replace("}", "}}") for text in segments[::2]]
    segments[1::2] = [f"{{0[{ItemValues._fields.index(name)}]}}" for name in segments[1::2]]
    return "".join(segments).format


def compile_path(template: str) -> Renderer:
    render = compile_text(clean_path(template))
    may_yield_dot = "{{dir}}" in template or "{{stem}}" in template
    return (lambda values: clean_path(render(values))) if may_yield_dot else render


def add_part_suffix(path: str, part: int) -> str:
    root, suffix = posixpath.splitext(path)
    return f"{root}.part{part}{suffix}"
