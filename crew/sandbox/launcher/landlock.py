"""Landlock limits which files a process and its children may open."""

import os
import stat
import struct

from .kernel import call_libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_FILE, _MAKE_REG = 1, 2, 4, 8, 1 << 5, 1 << 8
_TRUNCATE, _IOCTL_DEV = 1 << 14, 1 << 15
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11

LIST = _READ_DIR
READ = _EXECUTE | _READ_FILE | _READ_DIR
USE_FILES = _READ_FILE | _WRITE_FILE | _TRUNCATE | _MAKE_REG | _REMOVE_FILE
EVERYTHING = -1

LIMITS_SIGNALS = 6  # the first ABI version that restricts signals
LIMITS_UNIX_SOCKETS = 9
_RIGHTS_SINCE = {1: 13, 2: 14, 3: 15, 5: 16, LIMITS_UNIX_SOCKETS: 17}


def get_version() -> int:
    """Return the Landlock ABI version, or 0 if the kernel has no Landlock."""
    try:
        return call_libc("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def restrict_self(grants: list[tuple[bytes, int]]) -> None:
    abi = get_version()
    abi_mask = (1 << max(count for since, count in _RIGHTS_SINCE.items() if since <= abi)) - 1
    handled = struct.pack("QQQ", abi_mask, 0, _ABSTRACT_SOCKETS_AND_SIGNALS if abi >= LIMITS_SIGNALS else 0)
    ruleset = call_libc("syscall", _CREATE_RULESET, handled, len(handled), 0)
    for path, rights in grants:
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        possible = abi_mask if stat.S_ISDIR(os.fstat(descriptor).st_mode) else abi_mask & _FILE_RIGHTS
        if rights & possible:
            call_libc("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights & possible, descriptor), 0)
        os.close(descriptor)
    call_libc("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
