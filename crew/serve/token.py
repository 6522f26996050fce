"""The bearer token that every request needs. It is stored in CREW_HOME and never printed."""

import secrets
from pathlib import Path

from crew.atomic import lock_directory, write_atomically
from crew.config_parsing import read_text
from crew.errors import CrewError, ExitCode
from crew.home import ensure_home_directory

MIN_TOKEN_CHARS = 16
MAX_BYTES = 4096


def get_token_path() -> Path:
    return ensure_home_directory() / "serve.token"


def ensure_token() -> str:
    file = get_token_path()
    with lock_directory(file.parent):
        if not file.exists():
            write_atomically(file, f"{secrets.token_urlsafe(32)}\n".encode(), mode=0o600)
        token = read_text(file, "token", MAX_BYTES).strip()
    remediation = "Delete it; `crew serve` then creates a new token."
    if file.stat().st_mode & 0o077:
        raise CrewError(f"Other users have access to {file}.", remediation, ExitCode.MISCONFIGURED)
    if len(token) < MIN_TOKEN_CHARS or not (token.isascii() and token.isprintable()):
        cause = f"{file} does not hold a token of {MIN_TOKEN_CHARS} or more ASCII characters."
        raise CrewError(cause, remediation, ExitCode.MISCONFIGURED)
    return token
