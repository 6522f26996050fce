"""The command reference, made from the commands: `python -m crew.cli.reference > docs/commands.md`."""

from collections.abc import Iterator
from typing import Any

from typer.main import get_command

from crew.cli.main import app

_HEAD = """\
# Commands

<!-- Made by `python -m crew.cli.reference > docs/commands.md`. Edit the commands, not this page. -->

```
crew [--config FILE] [--self-test] [--version] COMMAND
```

`--workspace DIR` names the folder to work in, by default the current one. `--json` prints the result, or the
error, as JSON. `submit-plan` is also installed as a command of its own.

| Exit code | Meaning |
|---|---|
| 0 | Done |
| 1 | A step or a final check failed, the input is invalid, or the workspace is busy |
| 2 | The command line is wrong |
| 78 | A setting is wrong, or the run is parked because a server, a model or a worker is missing |
| 130 | Interrupted |
"""
_SHARED = ("--workspace DIR", "--json")


def markdown() -> str:
    group: Any = get_command(app)
    return "\n".join([_HEAD, *(line for entry in group.commands.items() for line in _section(*entry))])


def _section(name: str, command: Any) -> Iterator[str]:
    usages = {_usage(param): param for param in command.params}
    shared = "".join(f" [{usage}]" for usage in _SHARED if usages.pop(usage, None))
    yield from (f"## {name}", "", f"`crew {name}{shared}`", "", " ".join(command.help.split()), "")
    if usages:
        yield from ("| Option | Meaning |", "|---|---|")
        for usage, param in usages.items():
            meaning = f"{param.help or ''}{' Required.' if param.required else ''}"
            yield f"| `{_in_cell(usage)}` | {_in_cell(meaning)} |"
        yield ""


def _usage(param: Any) -> str:
    if param.param_type_name == "argument":
        return str(param.metavar or param.name.upper())
    value = "" if param.is_flag else f" {param.metavar or param.type.name.upper()}"
    return f"{param.opts[0]}{value}"


def _in_cell(text: str) -> str:
    return text.replace("|", r"\|")


if __name__ == "__main__":
    print(markdown(), end="")
