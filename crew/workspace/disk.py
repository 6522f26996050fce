"""File writes, moves and directory syncs that survive a power failure."""

import errno
import os
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from crew.workspace.files import compute_sha256

if sys.platform == "darwin":
    from xattr import getxattr, listxattr, setxattr
else:
    from os import getxattr, listxattr, setxattr


def create_file(file: Path, data: bytes, mode: int | None, original: Path) -> None:
    """Create `file` with the owner and the extended attributes of `original`, if that exists."""
    descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else 0o600)
    with open(descriptor, "wb") as stream:
        stream.write(data)
        stream.flush()
        # `original` may not exist, and only root can change the owner.
        with suppress(OSError):
            owner = original.stat()
            os.fchown(descriptor, owner.st_uid, owner.st_gid)
        _copy_extended_attributes(original, file)
        if mode is not None:
            os.fchmod(descriptor, mode)
        os.fsync(descriptor)


def _copy_extended_attributes(source: Path, destination: Path) -> None:
    try:
        names = listxattr(str(source))
    except OSError:  # `source` does not exist, or its file system has no extended attributes
        return
    # user.* before system.posix_acl_access, which can make `destination` read-only.
    for name in sorted(names, reverse=True):
        try:
            setxattr(str(destination), name, getxattr(str(source), name))
        except OSError as error:  # setting some names, such as security.*, needs a privilege
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
                raise


def copy_file(source: Path, destination: Path) -> bytes:
    data = source.read_bytes()
    create_file(destination, data, stat.S_IMODE(source.stat().st_mode), source)
    return data


def move_file(source: Path, destination: Path) -> None:
    """Move `source` atomically. Within one file system, this needs no free space."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.replace(source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        remove_cross_device_temp_file(source, destination)
        try:
            copy_file(source, temp_file := _get_cross_device_temp_path(source, destination))
            os.replace(temp_file, destination)
        except OSError:
            remove_cross_device_temp_file(source, destination)
            raise
        sync_directory(destination.parent)
        source.unlink()


def remove_cross_device_temp_file(source: Path, destination: Path) -> None:
    """Remove the temporary file of an interrupted `move_file` to another file system."""
    if os.path.lexists(temp_file := _get_cross_device_temp_path(source, destination)):
        temp_file.unlink()


def _get_cross_device_temp_path(source: Path, destination: Path) -> Path:
    return destination.with_name(f".crew-{compute_sha256(source.name.encode())[:16]}")


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems cannot sync a directory
            raise
    finally:
        os.close(descriptor)


def sync_parents(paths: Iterable[Path]) -> None:
    for directory in filter(Path.is_dir, {path.parent for path in paths}):
        sync_directory(directory)


def remove_empty_directories(directories: Iterable[Path]) -> None:
    for directory in sorted(directories, reverse=True):
        with suppress(OSError):
            directory.rmdir()
