"""Linux system calls that Python does not wrap."""

import ctypes
import os
import struct

_libc = ctypes.CDLL(None, use_errno=True)
_SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 36, 38
_CAPABILITY_VERSION_3 = 0x20080522


def call_libc(function: str, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def set_child_subreaper() -> None:
    call_libc("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def set_no_new_privileges() -> None:
    call_libc("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def drop_capabilities() -> None:
    call_libc("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))
