"""The example workspace that `crew demo` works on."""

import shutil
from pathlib import Path

from crew.errors import CrewError

EXAMPLE = Path(__file__).parent / "workspace"


def copy_example(directory: Path) -> None:
    """Copy the example workspace into `directory`, which must be missing or empty."""
    try:
        if directory.exists() and any(directory.iterdir()):
            raise CrewError(f"{directory} is not empty.", "Pass a new or empty directory as --workspace.")
        # The installed files may be byte-compiled and read-only; the copy must be neither.
        for source in EXAMPLE.rglob("*"):
            if source.is_file() and source.suffix != ".pyc":
                destination = directory / source.relative_to(EXAMPLE)
                destination.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, destination)
    except OSError as error:
        cause = f"The example cannot be written to {directory}: {error.strerror}."
        raise CrewError(cause, "Pass a writable directory as --workspace.") from None
