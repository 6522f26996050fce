"""The exception type for errors that the user can fix, and the process exit codes."""

from enum import IntEnum


class ExitCode(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    MISCONFIGURED = 78
    INTERRUPTED = 130


class CrewError(Exception):
    """An error's cause, its remediation and the exit code to report it with."""

    cause: str
    remediation: str

    def __init__(self, cause: str, remediation: str, exit_code: ExitCode = ExitCode.FAILED) -> None:
        super().__init__(cause, remediation, exit_code)
        self.cause = cause
        self.remediation = remediation
        self.exit_code = exit_code

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remediation}"


def validate_unicode(text: str, description: str, exit_code: ExitCode = ExitCode.FAILED) -> None:
    """Reject undecodable bytes and lone surrogates, which no plan, log or prompt can store."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        excerpt = ascii(text[max(0, error.start - 30) : error.start + 10])
        cause = f"{description} is not valid Unicode, at {excerpt}."
        raise CrewError(cause, "Encode the text as UTF-8.", exit_code) from None


def to_user_error(error: Exception) -> CrewError:
    """Convert an OS or Redis `error` to a CrewError. Re-raise any other exception, which is a bug."""
    if isinstance(error, CrewError):
        return error
    if isinstance(error, OSError):
        cause = f"{error.filename or 'A file operation failed'}: {error.strerror or error}."
        return CrewError(cause, "Check the path, its permissions and the free disk space.")
    if type(error).__module__.partition(".")[0] == "redis":
        remediation = "Check that it runs and has disk space, then try again."
        return CrewError(f"Redis failed: {error}", remediation, ExitCode.MISCONFIGURED)
    raise error
