"""Data classes for a file as read, a change to a file and a check's result."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class TextFile:
    path: str
    text: str  # with no BOM, and with CRLF read as LF
    sha: str  # of the bytes on disk
    bom: bool = False
    crlf: bool = False  # whether most lines end with CRLF
    odd_lines: tuple[int, ...] = ()  # indexes of the lines with the other ending
    warnings: tuple[str, ...] = ()  # visible content of a document that `text` lacks


@dataclass(frozen=True, slots=True)
class Change:
    path: str
    before: str | None  # the hash that the file must still have; None if it must not exist
    content: bytes | None  # None deletes it
    mode: int | None = None  # permission bits; None keeps the existing or default mode
    renamed_from: str | None = None  # the path whose owner and extended attributes it takes


@dataclass(frozen=True, slots=True)
class CheckResult:
    command: str
    passed: bool
    exit_code: int | None  # None after a timeout
    output: str  # truncated to its head and tail
    seconds: float
    sandbox_hint: str = ""  # names the setting to change if the sandbox caused the failure
