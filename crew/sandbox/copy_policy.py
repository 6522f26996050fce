"""The access rules of a copy sandbox, as Landlock grants or as a macOS sandbox-exec profile."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from crew.sandbox.launcher import landlock, syscalls
from crew.sandbox.read_policy import is_inside
from crew.sandbox.scratch import SHARED_MEMORY

_SANDBOX_EXEC = "/usr/bin/sandbox-exec"
_DEVICES = tuple(Path("/dev", name) for name in ("null", "zero", "full", "random", "urandom"))
_SEATBELT = """(version 1)
(deny default)
(allow process-fork process-exec sysctl-read file-read-metadata ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/"))
(allow file-read* file-write-data file-ioctl (subpath "/dev/fd") (literal "/dev/dtracehelper"))
"""
_SEATBELT_NETWORK = """(allow system-socket)
(allow network-bind network-inbound (local ip))
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.trustd.agent" "com.apple.SystemConfiguration.configd"))
"""


def can_confine_copy() -> bool:
    if sys.platform == "darwin":
        return os.access(_SANDBOX_EXEC, os.X_OK)
    return sys.platform == "linux" and syscalls.KNOWN_MACHINE and landlock.get_version() > 0


@dataclass(frozen=True, slots=True)
class CopyPolicy:
    """Each field overrides the earlier ones, but a hidden path inside a linked one stays hidden."""

    readable: tuple[Path, ...]
    hidden: tuple[Path, ...]
    linked: tuple[Path, ...]  # readable, though inside the hidden workspace
    writable: tuple[Path, ...]
    network: bool

    def to_landlock_grants(self) -> list[tuple[bytes, int]]:
        readable = (*self.readable, *self.linked)
        grants = [grant for path in readable for grant in self._grant_except_hidden(path)]
        grants.append((Path("/proc"), landlock.READ))
        grants += [(device, landlock.USE_FILES) for device in _DEVICES]
        grants += [(directory, landlock.EVERYTHING) for directory in self.writable]
        if not any(is_inside(secret, [SHARED_MEMORY]) for secret in self.hidden):
            grants.append((SHARED_MEMORY, landlock.USE_FILES))  # where multiprocessing keeps its locks
        return [(os.fsencode(path), rights) for path, rights in grants]

    def to_sandbox_exec_argv(self) -> list[str]:
        """Return the command prefix. Paths are parameters, so that no file name can alter the profile."""
        profile = _SEATBELT + (_SEATBELT_NETWORK if self.network else "")
        parameters: list[str] = []
        hidden_in_linked = [path for path in self.hidden if is_inside(path, self.linked)]
        for rule, paths in (
            ("allow file-read* file-map-executable", self.readable),
            ("deny file-read-data file-read-xattr", self.hidden),
            ("allow file-read-data file-read-xattr file-map-executable", self.linked),
            ("deny file-read-data file-read-xattr", hidden_in_linked),
            ("allow file-read-data file-read-xattr file-map-executable file-write*", self.writable),
            ("allow file-read-data file-write-data", _DEVICES),
        ):
            for path in paths:
                profile += f'({rule} (subpath (param "P{len(parameters)}")))\n'
                parameters.append(f"-DP{len(parameters)}={path}")
        return [_SANDBOX_EXEC, *parameters, "-p", profile, "--"]

    def _grant_except_hidden(self, path: Path) -> Iterator[tuple[Path, int]]:
        """Landlock has no deny rules, so a directory with a hidden descendant is granted entry by entry."""
        secrets = [secret for secret in self.hidden if is_inside(secret, [path])]
        if not secrets:
            yield path, landlock.READ
        elif path not in secrets and os.access(path, os.R_OK):
            yield path, landlock.LIST
            ancestor_names = {secret.parts[len(path.parts)] for secret in secrets}
            for child in path.iterdir():
                if child.name in ancestor_names:
                    yield from self._grant_except_hidden(child)
                else:
                    yield child, landlock.READ
