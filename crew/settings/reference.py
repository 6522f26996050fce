"""The settings reference, made from the schema: `python -m crew.settings.reference > docs/settings.md`."""

import json
from collections.abc import Iterable

from crew.settings.schema import SECTIONS, Engine, Section, Settings
from crew.settings.trust import ONLY_LOWERED, WORKSPACE_KEYS

_SOURCES = """\
# Settings

<!-- Made by `python -m crew.settings.reference > docs/settings.md`. Edit the schema, not this page. -->

Every key is optional. [config/crew.example.toml](../config/crew.example.toml) is a file to start from.

## Where they come from

Later sources win, key by key. A list replaces the one before it.

1. The defaults below.
2. Your own config: `config.toml` in `CREW_HOME`, which is `~/.localcrew` unless set.
3. The workspace's `crew.toml`.
4. `--config FILE`, in TOML or JSON, and then a `config.local.json` beside a `config.json`.
5. `CREW_OLLAMA_URL` and `CREW_OLLAMA_MODEL`, which put both roles on one Ollama. Either one is enough.
6. `CREW_SECTION_KEY` variables: `CREW_INTERN_MODEL`, `CREW_REDIS_URL`, `CREW_ENGINES_SPARE_SLOTS`.
   A list is `a,b` or a JSON array.

Keys that begin with `_` or `$` are comments. A relative `run.ledger` or `skills.dirs` starts at the folder of
the file that sets it, and either may begin with `{workspace}`. A file is UTF-8, of at most 1 MB.
A faulty setting is named with its source, and the command exits 78.

A repository may come from a stranger, so its `crew.toml` sets only the keys marked in the Workspace column,
and its folders must lie in the workspace. If your own config sets `run.allowed_check_binaries`,
it can only shorten that list.
To trust such a file fully, name it with `--config`.

An API key is given only by the name of its variable, and a URL that holds one is refused.
Ollama engines with one server and model all use the largest `num_ctx` that is set for them,
because a change reloads the model.

## Any engine

`[intern]`, `[manager]` and each `[engines.NAME]` take these keys. A workspace cannot touch `[engines]`.
"""


def markdown() -> str:
    parts = [_SOURCES, _table(Engine, "intern", Engine.model_fields)]
    for section, model in SECTIONS.items():
        summary = Settings.model_fields[section].description
        parts += [f"## {section}\n", f"{summary}\n", _table(model, section, model.__annotations__)]
    return "\n".join(parts)


def _table(model: type[Section], section: str, names: Iterable[str]) -> str:
    rows = ["| Key | Default | Meaning | Workspace |", "|---|---|---|---|"]
    for name in names:
        key = (section, name)
        trust = "may lower" if key in ONLY_LOWERED else "yes" if key in WORKSPACE_KEYS else ""
        rows.append(
            f"| `{name}` | {_default(model, name)} | {model.model_fields[name].description} | {trust} |"
        )
    return "\n".join(rows) + "\n"


def _default(model: type[Section], name: str) -> str:
    field = model.model_fields[name]
    if field.is_required():
        return "required"
    return "unset" if field.default_factory or field.default is None else f"`{json.dumps(field.default)}`"


if __name__ == "__main__":
    print(markdown(), end="")
