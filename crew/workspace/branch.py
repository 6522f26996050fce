"""Keeps a run on the git branch on which it started."""

import os
import re
import shlex
from pathlib import Path

from crew.errors import CrewError, ExitCode
from crew.workspace.repository import find_repository, read_head

_BRANCH_PREFIX = "refs/heads/"
_REFLOG_TAIL_BYTES = 1 << 16
_CHECKOUT_ENTRY = re.compile(rb"^\w+ (\w+) [^\t\n]*\tcheckout: ", re.MULTILINE)


def read_branch(workspace: Path) -> str:
    """Return the branch's ref, or the commit at which HEAD was detached; "" outside a repository.

    A commit does not change the result.
    """
    if not (repository := find_repository(workspace)):
        return ""
    head, reflog = read_head(repository), repository.git_directory / "logs/HEAD"
    if head.startswith("refs/") or not os.path.isfile(reflog):
        return head
    with reflog.open("rb") as stream:
        stream.seek(max(0, reflog.stat().st_size - _REFLOG_TAIL_BYTES))
        commits = _CHECKOUT_ENTRY.findall(stream.read())
    return str(commits[-1].decode()) if commits else head


def require_branch(workspace: Path, expected: str) -> None:
    """Raise the error that parks a run. An empty `expected` accepts any branch."""
    if not expected or (actual := read_branch(workspace)) == expected:
        return
    name = expected.removeprefix(_BRANCH_PREFIX)
    raise CrewError(
        f"The run started on git branch {name}, "
        f"and the workspace is now on {actual.removeprefix(_BRANCH_PREFIX) or 'no branch'}.",
        f"Run `git checkout {shlex.quote(name)}`, restore any changes that you stashed, then "
        "`crew run --resume`. To work on the current branch instead, start a new run.",
        ExitCode.MISCONFIGURED,
    )
