"""Reads, hashes and decodes files, and encodes text with a file's original BOM and line endings."""

import codecs
import hashlib
import os
import stat
from pathlib import Path

from crew.errors import CrewError
from crew.text import decode_utf8
from crew.workspace.diff import match_sequences
from crew.workspace.models import TextFile

UNREADABLE = "unreadable"  # a placeholder hash that matches no content


class FileError(CrewError):
    """A file cannot be read or decoded. The message names the file."""


def list_entries(directory: Path | str) -> list[os.DirEntry[str]]:
    """Return the entries of `directory`, or [] if it is missing or unreadable."""
    try:
        return list(os.scandir(directory))
    except OSError:
        return []


def compute_sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def hash_file(file: Path | str) -> str | None:
    """Return the SHA-256 of `file`: None if it is missing, UNREADABLE if it is no readable regular file."""
    try:
        if not stat.S_ISREG(os.stat(file).st_mode):
            return UNREADABLE
        digest, descriptor = hashlib.sha256(), os.open(file, os.O_RDONLY)  # open() costs more than the hash
        try:
            while block := os.read(descriptor, 1 << 16):
                digest.update(block)
        finally:
            os.close(descriptor)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError:
        return UNREADABLE
    return digest.hexdigest()


def get_stamp(file: Path | str) -> tuple[int, ...]:
    """Return stat fields that change whenever `file` does, or () if it is missing."""
    try:
        status = os.stat(file)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def get_file_mode(file: Path) -> int | None:
    try:
        return stat.S_IMODE(file.stat().st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return None


def read_bytes(file: Path, path: str, max_bytes: int | None, limit_name: str = "") -> bytes:
    """Read `file`, the real location of `path`. Raise FileError if it has more than `limit` bytes."""
    try:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a directory" if stat.S_ISDIR(status.st_mode) else "a pipe, socket or device"
            raise FileError(f"{path} is {kind}, not a file", "Name a regular file.")
        if max_bytes is not None and status.st_size > max_bytes:
            cause = f"{path} has {status.st_size:,} bytes, which is over {limit_name}"
            raise FileError(cause, "Split the file, or leave it out.")
        return file.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise FileError(f"{path} does not exist", "Create it, or correct its name in the plan.") from None
    except OSError as error:
        raise FileError(f"{path} cannot be read: {error.strerror}", "Make it readable.") from None


def decode_text_file(path: str, data: bytes) -> TextFile:
    try:
        text = decode_utf8(data)
    except ValueError as error:
        raise FileError(f"{path} {error}", "Save it as UTF-8, or leave it out.") from None
    crlf_count, line_count = text.count("\r\n"), text.count("\n")
    crlf = 2 * crlf_count > line_count
    odd_lines: tuple[int, ...] = ()
    if 0 < crlf_count < line_count:
        odd_lines = tuple(n for n, line in enumerate(text.split("\n")[:-1]) if line.endswith("\r") != crlf)
    bom = data.startswith(codecs.BOM_UTF8)
    return TextFile(path, text.replace("\r\n", "\n"), compute_sha256(data), bom, crlf, odd_lines)


def encode_text_file(text: str, original: TextFile | None) -> bytes:
    """Encode `text`. Unchanged lines keep their ending, and others get the most common one in `original`."""
    if original is None:
        return text.encode()
    if original.bom and not original.text.startswith("\ufeff"):
        text = text.removeprefix("\ufeff")
    *lines, last = text.split("\n")
    usual_ending, other_ending = ("\r\n", "\n") if original.crlf else ("\n", "\r\n")
    terminated = [line.removesuffix("\r") + usual_ending for line in lines]
    if original.odd_lines or "\r\n" in original.text:
        odd_lines = set(original.odd_lines)
        for old, new in match_sequences(original.text.split("\n")[:-1], lines):
            terminated[new] = lines[new] + (other_ending if old in odd_lines else usual_ending)
    return ("".join(terminated) + last).encode("utf-8-sig" if original.bom else "utf-8")
