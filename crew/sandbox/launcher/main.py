"""Reads a request from stdin and runs its command. Kills the process tree on exit, stop or end of file."""

import marshal
import os
import select
import signal
import sys

from . import attributes, kernel, landlock, seccomp

_STDIN = 0  # a pipe from the worker
_NOT_STARTED = 127


def main() -> None:
    request_size = int.from_bytes(_read_exactly(8))
    argv, variables, directory, grants, network = marshal.loads(_read_exactly(request_size))
    listener = None
    if sys.platform == "linux":
        kernel.set_child_subreaper()
    if grants:
        kernel.set_no_new_privileges()
        listener = seccomp.install_filter(network)
    wakeup_read, wakeup_write = os.pipe()
    os.set_blocking(wakeup_write, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wakeup_write, warn_on_full_buffer=False)
    command_pid = os.fork()
    if command_pid == 0:
        _exec_command(argv, variables, directory, grants)
    try:
        writable = [path for path, rights in grants if rights == landlock.EVERYTHING]
        code = _wait_for_command(command_pid, wakeup_read, listener, writable)
    finally:
        _kill_descendants(command_pid)
    os._exit(code)


def _read_exactly(size: int) -> bytes:
    """Read `size` bytes without buffering, since a further byte is the stop signal."""
    data = b""
    while len(data) < size:
        if not (chunk := os.read(_STDIN, size - len(data))):
            os._exit(_NOT_STARTED)
        data += chunk
    return data


def _exec_command(
    argv: list[bytes], variables: dict[bytes, bytes], directory: bytes, grants: list[tuple[bytes, int]]
) -> None:
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.chdir(directory)
        if grants:
            landlock.restrict_self(grants)
            kernel.drop_capabilities()
        os.execvpe(argv[0], argv, variables)
    except OSError as error:
        os.write(2, b"cannot start %s: %s\n" % (argv[0], str(error.strerror).encode()))
    finally:
        os._exit(_NOT_STARTED)


def _wait_for_command(command_pid: int, wakeup_read: int, listener: int | None, writable: list[bytes]) -> int:
    sources = [_STDIN, wakeup_read] if listener is None else [_STDIN, wakeup_read, listener]
    while _STDIN not in (ready := select.select(sources, [], [])[0]):
        if listener is not None and listener in ready:
            attributes.handle_notification(listener, writable)
        if wakeup_read in ready:
            os.read(wakeup_read, 4096)
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == command_pid:
                    code = os.waitstatus_to_exitcode(ended[1])
                    return code if code >= 0 else 128 - code
    return 128 + signal.SIGKILL


def _kill_descendants(command_pid: int) -> None:
    _send_sigkill(-command_pid)
    try:
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                # A descendant that left the process group is reparented to this process when its parent dies.
                for child in _list_children() if sys.platform == "linux" else [command_pid]:
                    _send_sigkill(child)
                os.wait()
    except ChildProcessError:
        return


def _send_sigkill(target: int) -> None:
    try:
        os.kill(target, signal.SIGKILL)
    except OSError:
        return


def _list_children() -> list[int]:
    pids = filter(str.isdigit, os.listdir("/proc"))
    return [int(pid) for pid in pids if _read_parent_pid(pid) == os.getpid()]


def _read_parent_pid(pid: str) -> int:
    try:
        with open(f"/proc/{pid}/stat", "rb") as status:
            return int(status.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return 0
