"""A seccomp filter for what Landlock does not restrict: sockets, and changes to file attributes."""

import ctypes
import errno
import os
import struct

from . import landlock
from .attributes import GUARDED
from .kernel import call_libc
from .syscalls import ARCHITECTURE, NUMBER

_ALLOW, _NOTIFY, _FAIL, _KILL = 0x7FFF0000, 0x7FC00000, 0x00050000, 0x80000000
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_CALL, _MACHINE, _FIRST_ARGUMENT, _SECOND_ARGUMENT, _THIRD_ARGUMENT = 0, 4, 16, 24, 32
_X32_CALLS = 0x40000000
_UNIX, _INET, _INET6, _NETLINK = 1, 2, 10, 16
_STREAM, _SEQPACKET, _TYPE_BITS = 1, 5, 0xF
_SET_FILTER, _NEW_LISTENER = 1, 8
_DISABLED_CALLS = "io_uring_setup openat2 add_key request_key keyctl setxattrat removexattrat file_setattr"


def install_filter(network: bool) -> int | None:
    """Filter this process and its children. Return the notification descriptor for the guarded calls."""
    try:
        return _load_filter(_build_program(network, _NOTIFY), _NEW_LISTENER)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
    # An outer sandbox has the only listener that a process may have.
    _load_filter(_build_program(network, _FAIL | errno.EPERM), 0)
    return None


def _load_filter(program: bytes, flags: int) -> int:
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    return call_libc("syscall", NUMBER["seccomp"], _SET_FILTER, flags, header)


def _build_program(network: bool, guarded_action: int) -> bytes:
    families = [_INET, _INET6, _NETLINK] if network else []
    code = [_pack_op(_LOAD, _MACHINE), _pack_op(_IF_EQUAL, ARCHITECTURE, 1, 0), _pack_op(_RETURN, _KILL)]
    code += [_pack_op(_LOAD, _CALL), _pack_op(_IF_AT_LEAST, _X32_CALLS, 0, 1), _pack_op(_RETURN, _KILL)]
    if landlock.get_version() >= landlock.LIMITS_UNIX_SOCKETS:
        families.append(_UNIX)
    else:
        # A datagram pair could send to any named socket. asyncio needs only a stream.
        kinds = [_pack_op(_LOAD, _SECOND_ARGUMENT), _pack_op(_AND, _TYPE_BITS)]
        kinds += _match_values([_STREAM, _SEQPACKET], _ALLOW, _FAIL | errno.EPERM)
        code += _match_syscall("socketpair", kinds)
    first = [_pack_op(_LOAD, _FIRST_ARGUMENT)]
    code += _match_syscall("socket", first + _match_values(families, _ALLOW, _FAIL | errno.ENETUNREACH))
    # kill(-1) would signal all processes.
    code += _match_syscall("kill", first + _match_values([0xFFFFFFFF], _FAIL | errno.EPERM, _ALLOW))
    # An old Landlock lets a file be emptied by opening it with O_TRUNC and no right to write.
    truncation = _match_values([os.O_TRUNC, os.O_TRUNC | os.O_ACCMODE], _FAIL | errno.EACCES, _ALLOW)
    for name, flags in (("open", _SECOND_ARGUMENT), ("openat", _THIRD_ARGUMENT)):
        load_flags = [_pack_op(_LOAD, flags), _pack_op(_AND, os.O_TRUNC | os.O_ACCMODE)]
        code += _match_syscall(name, load_flags + truncation)
    for name in _DISABLED_CALLS.split():
        code += _match_syscall(name, [_pack_op(_RETURN, _FAIL | errno.ENOSYS)])
    return b"".join(code + _match_values(list(GUARDED), guarded_action, _ALLOW))


def _match_syscall(name: str, body: list[bytes]) -> list[bytes]:
    return [_pack_op(_IF_EQUAL, NUMBER[name], 0, len(body)), *body] if name in NUMBER else []


def _match_values(values: list[int], if_listed: int, otherwise: int) -> list[bytes]:
    tests = ((_pack_op(_IF_EQUAL, value, 0, 1), _pack_op(_RETURN, if_listed)) for value in values)
    return [*(op for test in tests for op in test), _pack_op(_RETURN, otherwise)]


def _pack_op(code: int, operand: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, operand)
