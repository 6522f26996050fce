"""The address of Redis."""

import hashlib
import os
import re
import tempfile
from pathlib import Path

from crew.errors import CrewError, ExitCode
from crew.home import get_crew_home
from crew.settings.schema import Settings

_VALID_SOCKET_PATH = re.compile(r"[\w./-]{1,100}", re.ASCII)


def get_redis_url(settings: Settings) -> str:
    return settings.redis.url or get_embedded_url()


def get_embedded_url() -> str:
    return f"unix://{get_embedded_socket()}"


def get_embedded_socket() -> Path:
    path = get_crew_home() / "redis.sock"
    if _VALID_SOCKET_PATH.fullmatch(str(path)):
        return path
    # TMPDIR differs between environments, and all must find the same Redis.
    temp_root = Path("/tmp") if Path("/tmp").is_dir() else Path(tempfile.gettempdir())
    directory = temp_root / f"localcrew-{os.getuid()}"
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        remediation = "Remove it, or set CREW_HOME to a short ASCII path."
        raise CrewError(f"{directory} is open to other users.", remediation, ExitCode.MISCONFIGURED)
    return directory / f"{hashlib.sha256(bytes(path)).hexdigest()[:16]}.sock"
