"""The names in a step's instructions. Only identifiers are compared, so their language is irrelevant."""

import re
from dataclasses import dataclass
from functools import cached_property

from crew.plan.step import Step

_QUOTED_TEXT = re.compile(
    r"`([^`\n]+)`|\"([^\"\n]+)\"|(?<!\w)'([^'\n]+)'(?!\w)|[„“«「『]([^“”»」』\n]+)[“”»」』]", re.A
)
_CODE_WORD = re.compile(r"\w+(?=\()|(?<=[.@#:])\w+|\w+(?=\.\w)|\w*(?:_|[a-z][A-Z]|[A-Za-z]\d)\w*", re.A)


@dataclass(frozen=True)
class Mentions:
    text: str

    @classmethod
    def from_step(cls, step: Step, hint: str = "") -> "Mentions":
        """Build the mentions of `step` and `hint` without its paths: `src/parse.py` does not name `parse`."""
        text = f"{step.title}\n{step.instructions}\n{hint}"
        paths = {*step.targets, *filter(None, [step.item])}
        for path in sorted(paths | {path.rpartition("/")[2] for path in paths}, key=len, reverse=True):
            text = text.replace(path, " ") if "." in path or "/" in path else text
        return cls(text)

    @cached_property
    def words(self) -> frozenset[str]:
        # Twice, since Japanese puts no space around a name, and a name may have accents.
        return frozenset(re.findall(r"\w+", self.text) + re.findall(r"\w+", self.text, re.A))

    @cached_property
    def quotations(self) -> tuple[str, ...]:
        return tuple("".join(groups).strip() for groups in _QUOTED_TEXT.findall(self.text))

    @cached_property
    def code_words(self) -> frozenset[str]:
        """The words that are quoted or spelled as code, such as `load()`, `max_size` and `getName`."""
        return frozenset(_CODE_WORD.findall(self.text) + re.findall(r"\w+", " ".join(self.quotations)))

    def has_name(self, name: str) -> bool:
        """Return whether the text has `name`, which may also be a title of several words."""
        if name in self.words:
            return True
        is_single_word = name.isascii() and re.fullmatch(r"\w*", name)
        return not is_single_word and len(name) > 1 and name in self.text
