"""Finds the credential files and state directories in a workspace's repository, with one cached scan."""

import os
import re
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from crew.workspace.files import get_stamp
from crew.workspace.repository import find_repository, is_tracked
from crew.workspace.secrets.masker import Masker
from crew.workspace.secrets.parsing import Secret, parse_secrets

MAX_FILE_BYTES = 1 << 20
_CREDENTIAL_NAME = re.compile(
    r"""\.env(?:rc|[._-].*)? | .+\.env | \.flaskenv | \.dev\.vars
    | [._]netrc | \.(?:npmrc|yarnrc(?:\.ya?ml)?|pypirc|pgpass|my\.cnf|git-credentials|htpasswd|s3cfg)
    | id_(?:rsa|dsa|ecdsa|ed25519) | .+\.(?:pem|key|secret|token|tfvars|tfvars\.json)
    | (?:.*[._-])?(?:secrets?|credentials?|service[._-]?account)
      (?:(?:[._-].*)?\.(?:json|ya?ml|toml|ini|cfg|conf|properties|txt))?
    | (?:auth|token|local\.settings)\.json | local\.properties""",
    re.VERBOSE | re.IGNORECASE,
)
_TEMPLATE_NAME = re.compile(r"[._-](?:example|sample|template|tmpl|dist|defaults)(?:\.|$)", re.IGNORECASE)
_SKIPPED_DIRECTORIES = frozenset({".git", ".crew", "node_modules", "site-packages", "__pycache__"})
_GENERATED_DIRECTORY_MARKERS = frozenset({"pyvenv.cfg", "CACHEDIR.TAG", "conda-meta"})
_MIN_RESCAN_SECONDS = 5
_RESCAN_COST_RATIO = 200  # scans take at most 1/200 of a run's time


@dataclass(slots=True)
class _Scan:
    execution_id: str
    expires_at: float
    files: list[Path]
    state_directories: tuple[Path, ...]
    stamps: list[tuple[int, ...]] = field(default_factory=list)
    masker: Masker = field(default_factory=Masker)


_scans: dict[Path, _Scan] = {}
_lock = threading.Lock()


def is_credential_file(path: str) -> bool:
    return _CREDENTIAL_NAME.fullmatch(path.rpartition("/")[2]) is not None


def get_masker(workspace: Path, execution_id: str = "") -> Masker:
    with _lock:
        scan = _get_scan(workspace, execution_id)
        if (stamps := list(map(get_stamp, scan.files))) != scan.stamps:
            scan.stamps, scan.masker = stamps, Masker(_read_secrets(workspace.resolve(), scan.files))
        return scan.masker


def list_state_directories(workspace: Path) -> tuple[Path, ...]:
    with _lock:
        return _get_scan(workspace, "").state_directories


def _get_scan(workspace: Path, execution_id: str) -> _Scan:
    """Scan the tree for each new `execution_id`, and then only when the last scan has expired."""
    scan, started = _scans.get(workspace), time.monotonic()
    if not scan or started > scan.expires_at or execution_id not in ("", scan.execution_id):
        files, state_directories = _scan_tree(workspace.resolve())
        interval = max(_MIN_RESCAN_SECONDS, _RESCAN_COST_RATIO * (time.monotonic() - started))
        execution_id = execution_id or (scan.execution_id if scan else "")
        scan = _scans[workspace] = _Scan(execution_id, started + interval, files, state_directories)
    return scan


def _scan_tree(workspace: Path) -> tuple[list[Path], tuple[Path, ...]]:
    """Return the credential files, with the usual `.env` paths even if missing, and every `.crew/`."""
    repository = find_repository(workspace)
    root = repository.root if repository else workspace
    if Path(os.path.expanduser("~")).resolve().is_relative_to(root):  # a dotfiles repository is not a project
        root = workspace
    files, state_directories = {workspace / ".env", root / ".env"}, []
    for directory, subdirectories, names in os.walk(root):
        files.update(Path(directory, name) for name in filter(_CREDENTIAL_NAME.fullmatch, names))
        if ".crew" in subdirectories and not os.path.islink(f"{directory}/.crew"):
            state_directories.append(Path(directory, ".crew"))
        is_generated = not _GENERATED_DIRECTORY_MARKERS.isdisjoint((*names, *subdirectories))
        subdirectories[:] = [
            name
            for name in subdirectories
            if not (is_generated or name in _SKIPPED_DIRECTORIES)
            or workspace.is_relative_to(f"{directory}/{name}")
        ]
    return sorted(files), tuple(state_directories)


def _read_secrets(workspace: Path, files: list[Path]) -> list[Secret]:
    """A value that a tracked file or a template also has is public."""
    private: list[Secret] = []
    public = set(workspace.parts)
    for file in files:
        try:
            if not file.is_file() or file.stat().st_size > MAX_FILE_BYTES:
                continue
            text = file.read_text("utf-8-sig", "replace")
        except OSError:
            continue
        # With the inode, size and mtime in it, a repository cannot predict a mask and have it unmasked.
        secrets = parse_secrets(f"{get_stamp(file)[:3]} {file.name}", text)
        is_template = _TEMPLATE_NAME.search(file.name)
        # git stores only the destination of a link, and not its content.
        if secrets and (is_template or (not file.is_symlink() and is_tracked(file.parent, file.name))):
            public.update(secret.value for secret in secrets)
        else:
            private += secrets
    return [secret for secret in private if secret.value not in public]
