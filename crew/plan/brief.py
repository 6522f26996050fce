"""Reading the director's brief, and finding the files that it mentions."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from crew.config_parsing import read_text
from crew.errors import CrewError

MAX_BRIEF_BYTES = 1 << 20

_NOTE = re.compile(r"^<!-- crew:.*?(?:-->\n?|\Z)", re.MULTILINE | re.DOTALL)
_UNFILLED_FIELD = re.compile(r"^\[[A-Z][^\[\]\n]*\.\]$", re.MULTILINE)
# A brief may mention a secret file only to exclude it, as in "Leave .env alone".
_SECRET = re.compile(r"(^|/)(\.env[^/]*|\.netrc|\.npmrc|\.pypirc|id_(rsa|ecdsa|ed25519))$|\.(env|pem|key)$")


def read_brief(file: Path) -> str:
    return read_text(file, "brief", MAX_BRIEF_BYTES)


def strip_template_notes(brief: str) -> str:
    """Remove a template's comments, whose example the planner would take for a requirement."""
    text, note_count = _NOTE.subn("", brief)
    if note_count and (field := _UNFILLED_FIELD.search(text)):
        raise CrewError(f"The brief still has the template's {field[0][:200]}", "Fill it in, or delete it.")
    if not text.strip():
        raise CrewError("The brief is empty.", "Describe the task. `crew brief KIND` prints a template.")
    return text.strip()


def find_mentioned_files(brief: str, files: Sequence[str]) -> list[str]:
    """Return the `files` that `brief` mentions by path or by unique file name, in order of mention."""
    by_name = defaultdict(list)
    for path in files:
        by_name[path.rpartition("/")[2]].append(path)
    spellings = {name: paths[0] for name, paths in by_name.items() if len(paths) == 1 and "." in name}
    spellings |= {path: path for path in files}

    brief = brief.replace("\\", "/")
    by_offset = {}
    # Japanese puts no space after a path, so words are also split where ASCII ends.
    for flags in (re.UNICODE, re.ASCII):
        for word in re.finditer(r"[\w./*-]+", brief, flags):
            if match := spellings.get(word[0].removeprefix("./").rstrip(".*").lstrip("*")):
                by_offset[word.start()] = match
    words = set(re.findall(r"\w+", brief))
    for spelling, path in spellings.items():
        has_special_chars = re.search(r"[^\w./-]", spelling)
        if has_special_chars and words.issuperset(re.findall(r"\w+", spelling)) and spelling in brief:
            by_offset[brief.index(spelling)] = path
    mentioned = dict.fromkeys(path for _, path in sorted(by_offset.items()))
    return [path for path in mentioned if not _SECRET.search(path)]
