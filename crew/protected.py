"""The directories that neither a step nor a check may change."""

import re

_PROTECTED_NAMES = frozenset({".git", ".crew", ".claude"})
# macOS's HFS+ skips these when it compares names, so `.g\u200cit` is `.git` there.
_INVISIBLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


def find_protected_directory(path: str) -> str | None:
    """Return the first protected directory in `path`, ignoring case and invisible characters."""
    names = _INVISIBLE.sub("", path).casefold().split("/")
    return next((name for name in names if name in _PROTECTED_NAMES), None)
