"""Authorises the system calls that change a file's mode, owner or times, which Landlock does not cover."""

import errno
import fcntl
import os
import struct

from .syscalls import NUMBER

_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_CONTINUE = 1
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100 & 0xFFFFFFFF, 0x100

# One letter per argument: d is a descriptor, p a path, l a path whose last symlink is not followed, f flags.
_SIGNATURES = {
    "p": "chmod chown utime utimes setxattr removexattr truncate",
    "l": "lchown lsetxattr lremovexattr",
    "d": "fchmod fchown fsetxattr fremovexattr",
    "dp": "fchmodat futimesat",
    "dp.f": "fchmodat2 utimensat",
    "dp..f": "fchownat",
}
_SIGNATURE_BY_NAME = {name: signature for signature, names in _SIGNATURES.items() for name in names.split()}
GUARDED = {NUMBER[name]: signature for name, signature in _SIGNATURE_BY_NAME.items() if name in NUMBER}


def handle_notification(listener: int, writable: list[bytes]) -> None:
    """Receive one seccomp notification, and allow the call if its file is under a `writable` directory."""
    request = bytearray(80)
    try:
        fcntl.ioctl(listener, _RECEIVE, request)
        request_id, pid, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", request)
        error = _get_denial_errno(pid, dict(zip(GUARDED[number], arguments, strict=False)), writable)
        fcntl.ioctl(listener, _SEND, struct.pack("QqiI", request_id, 0, -error, 0 if error else _CONTINUE))
    except (FileNotFoundError, InterruptedError):
        pass  # the caller was interrupted or killed meanwhile


def _get_denial_errno(pid: int, arguments: dict[str, int], writable: list[bytes]) -> int:
    try:
        file = _resolve_file(pid, arguments)
    except (OSError, OverflowError):
        return errno.EPERM
    if any((file + b"/").startswith(directory + b"/") for directory in writable):
        return 0
    return errno.EPERM if os.path.lexists(file) else errno.ENOENT


def _resolve_file(pid: int, arguments: dict[str, int]) -> bytes:
    process = b"/proc/%d/" % pid
    descriptor = arguments.get("d", _AT_FDCWD) & 0xFFFFFFFF
    start = process + (b"cwd" if descriptor == _AT_FDCWD else b"fd/%d" % descriptor)
    name = b""
    if address := arguments.get("p") or arguments.get("l"):
        with open(process + b"mem", "rb", buffering=0) as memory:
            name = os.pread(memory.fileno(), 4096, address).partition(b"\0")[0]
    for prefix in (b"/proc/self/", b"/proc/thread-self/"):
        if name.startswith(prefix):
            name = process + name.removeprefix(prefix)
    path = os.path.join(start, name)
    if name and os.path.islink(path) and ("l" in arguments or arguments.get("f", 0) & _AT_SYMLINK_NOFOLLOW):
        return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    return os.path.realpath(path)
