"""File writes and locks that tolerate a kill, a full disk and concurrent writers."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def write_atomically(file: Path, data: bytes, *, mode: int | None = None, durable: bool = False) -> None:
    """Replace `file` through a temporary file. `durable` adds an fsync; `mode` overrides the umask."""
    temp_file = file.with_name(f".{os.urandom(8).hex()}.tmp")
    descriptor = os.open(temp_file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else 0o600)
    try:
        with open(descriptor, "wb") as stream:
            stream.write(data)
            stream.flush()
            if mode is not None:
                os.fchmod(descriptor, mode)
            if durable:
                os.fsync(descriptor)
        os.replace(temp_file, file)
    except BaseException:  # Ctrl-C too: the temporary file may hold keys
        temp_file.unlink(missing_ok=True)
        raise


def append_lines(file: Path, lines: bytes, *, durable: bool = False) -> int:
    """Append `lines` to `file`, and return its new size in bytes."""
    with file.open("a+b") as stream:
        # Terminate a partial line left by a killed writer, or it would corrupt the next one.
        is_partial = stream.tell() > 0 and os.pread(stream.fileno(), 1, stream.tell() - 1) != b"\n"
        stream.write(b"\n" + lines if is_partial else lines)
        if durable:
            stream.flush()
            os.fsync(stream.fileno())
        return stream.tell()


@contextmanager
def lock_directory(directory: Path, operation: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Hold an flock on `directory`. It excludes threads as well as processes, and needs no disk space."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def lock_file(file: Path) -> Iterator[None]:
    """Hold an exclusive flock on `file`, creating it if it is missing."""
    with file.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
