"""A caller's request for a run: its mode, plan and options."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from crew.errors import CrewError
from crew.step_key import StepKey


class RunMode(Enum):
    NEW = auto()
    RESUME = auto()
    RETRY = auto()  # a resume that accepts an edited plan, and reruns steps that a failed tree check names
    VERIFY_ONLY = auto()  # check and audit the selected steps' current files, with no executor


@dataclass(frozen=True, slots=True)
class RunRequest:
    mode: RunMode = RunMode.NEW
    plan: Path | None = None
    plan_sha: str = ""
    steps: tuple[str, ...] = ()
    sample: int | None = None
    audit: bool = True
    keep_going: bool = False
    fresh: bool = False
    engines: tuple[str, ...] = ()
    hint: str = ""
    escalate: bool = False
    path_prepend: str | None = None


def select_step_keys(selectors: Iterable[str], keys: Collection[str]) -> list[str]:
    """Return the `keys` that the `--step` values `selectors` match. Raise if one matches none."""
    selected = []
    for name in selectors:
        matches = [name] if name in keys else [key for key in keys if StepKey(key).matches_selector(name)]
        if not matches:
            ids = ", ".join(list(dict.fromkeys(StepKey(key).step_id for key in keys))[:20])
            raise CrewError(f"The plan has no step {name}.", f"Its steps are {ids}; an item is N:path.")
        selected += matches
    return list(dict.fromkeys(selected))
