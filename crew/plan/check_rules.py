"""Validation of a check's command line."""

import re
from collections.abc import Iterator

from crew.plan.commands import Command, parse_command
from crew.plan.placeholders import has_placeholder
from crew.plan.schema import PlanCheck

# These programs rely on a shell to expand globs, so they would take `*` literally.
_NON_GLOBBING_PROGRAMS = frozenset({"cat", "cmp", "diff", "grep", "ls", "pytest", "test", "wc"})
# Other words in double braces may be literal text that a check searches for.
_LIKELY_PLACEHOLDER = re.compile(r"\{\{ *(item|stem|slug|file|filename|path) *\}\}")


def get_command_line(check: str | PlanCheck) -> str:
    return check if isinstance(check, str) else check.run


def find_check_errors(check: str | PlanCheck, *, for_each: bool) -> list[str]:
    line = get_command_line(check)
    command = parse_command(line)
    if "\0" in line or not command.argv:
        reasons = ["is not a command"]
    elif not command.is_balanced:
        reasons = ["has an unclosed quote or a trailing backslash"]
    elif operator := command.operator:
        reasons = [f"uses {operator!r}, but checks run with no shell; use separate checks, or quote it"]
    else:
        reasons = [*_find_shell_errors(command), *_find_path_errors(command)]
        reasons += _find_placeholder_errors(command, for_each)
    return [f"check {line[:120]!r} {reason}" for reason in reasons]


def _find_shell_errors(command: Command) -> Iterator[str]:
    program, *arguments = command.argv
    is_syntax_check = len(arguments) == 2 and arguments[0] == "-n" and arguments[1][:1] not in "-+"
    if program.rpartition("/")[2] == "bash" and not is_syntax_check:
        yield "runs bash, which is allowed only as `bash -n FILE`"
    if program == "test" and any("$(" in word or "`" in word for word in arguments):
        yield "substitutes a command, but checks run with no shell; use grep or python3 -c"
    if program in _NON_GLOBBING_PROGRAMS:
        for word in arguments:
            if "*" in word and word in command.operands and word in command.unquoted.split():
                yield f"has the glob {word!r}, but no shell expands it; name the files or their directory"


def _find_path_errors(command: Command) -> Iterator[str]:
    for operand in command.operands:
        if operand == command.argv[0]:
            continue  # the program is validated against allowed_check_binaries
        if operand.startswith(("/", "~/")):
            yield f"has the absolute path {operand!r}; use a path inside the workspace"
        elif ".." in operand.split("/"):
            yield f"has '..' in {operand!r}; use a path inside the workspace"


def _find_placeholder_errors(command: Command, for_each: bool) -> Iterator[str]:
    if for_each and any(map(has_placeholder, command.programs)):
        yield (
            "has a placeholder inside a program's text, where a file's name would run as code; "
            'pass it as an argument: python3 -c "import sys; open(sys.argv[1])" {{item}}'
        )
    for match in _LIKELY_PLACEHOLDER.finditer(" ".join(command.operands)):
        if not for_each:
            yield f"has {match[0]}, which only a for_each fills in"
        elif not has_placeholder(match[0]):
            yield f"has the unknown {match[0]}; the file's path is {{{{item}}}}"
