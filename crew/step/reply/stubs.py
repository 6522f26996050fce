"""Handles stubs: functions without a body that the instructions name."""

import inspect
import re
from collections import Counter
from dataclasses import dataclass, replace

from crew.step.models import Inputs
from crew.step.reply.mentions import Mentions
from crew.syntax.statements import Statement, list_definitions
from crew.workspace.diff import split_lines

_NAME_BEFORE_PARAMETERS = re.compile(r"\b(\w+)(?:[(<\[]| = (?:async )?[(f])")  # avoids parsing most files


@dataclass(frozen=True, slots=True)
class Stub:
    path: str
    function: Statement

    @property
    def docstring(self) -> str:
        statement = self.function.find_docstring()
        return inspect.cleandoc(statement.text.lstrip("rRuU").strip(statement.text[-1])) if statement else ""


def find_named_stubs(inputs: Inputs, mentions: Mentions) -> list[Stub]:
    """Return the stubs in `mentions`, in file order, except abstract methods, overloads and interfaces."""
    mentioned_stubs = [
        Stub(path, definition)
        for path, file in inputs.originals.items()
        if not path.endswith(".pyi")
        and not mentions.words.isdisjoint(_NAME_BEFORE_PARAMETERS.findall(file.text))
        for definition in list_definitions(path, file.text)
        if mentions.has_name(definition.name)
    ]
    counts = Counter(stub.function.name for stub in mentioned_stubs)
    return [
        stub
        for stub in mentioned_stubs
        if counts[stub.function.name] == 1 and stub.function.is_stub()
        if stub.function.name != stub.function.owner and "abstract" not in "".join(stub.function.decorators)
    ]


def strip_stub_docstrings(inputs: Inputs, stubs: list[Stub]) -> Inputs:
    """Remove the docstrings of `stubs`, which the prompt shows as prose. Small models copy them as code."""
    originals = dict(inputs.originals)
    for stub in reversed(stubs):
        if docstring := stub.function.find_docstring():
            filler = "..." if len(stub.function.list_body_statements()) == 1 else ""
            text = _replace_docstring(originals[stub.path].text, docstring, filler)
            originals[stub.path] = replace(originals[stub.path], text=text)
    return replace(inputs, originals=originals)


def restore_stub_docstring(stub: Stub, text: str) -> str:
    """Once `stub` has a body in `text`, put back its docstring, which is the user's specification."""
    new_definitions = [stmt for stmt in list_definitions(stub.path, text) if stmt.name == stub.function.name]
    original = stub.function.find_docstring()
    if not original or len(new_definitions) != 1 or new_definitions[0].is_stub():
        return text
    docstring = new_definitions[0].find_docstring()
    return _replace_docstring(text, docstring, original.text) if docstring else text


def _replace_docstring(text: str, docstring: Statement, replacement: str) -> str:
    lines = split_lines(text)
    indent = lines[docstring.start][: docstring.node.start_point.column]
    if indent.isspace():
        lines[docstring.start : docstring.end] = [f"{indent}{replacement}\n"] if replacement else []
    return "".join(lines)
