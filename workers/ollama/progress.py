"""Prints set-up progress to stderr, which leaves stdout to `--json`."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

SECONDS_BETWEEN_LINES = 5


def print_status(text: str) -> None:
    # Names and errors come from hubs and servers, and may contain terminal escape sequences.
    print("".join(char if char.isprintable() else " " for char in text), file=sys.stderr, flush=True)


@contextmanager
def track_download(name: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a callback for the bytes received. It updates a bar in a terminal, and prints lines in a pipe."""
    print_status(f"Downloading {name} ({decimal(total)})")
    if sys.stderr.isatty():
        columns = BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=total)
            yield lambda received: bar.update(task, completed=received)
        return
    printed_at = time.monotonic()

    def print_progress(received: int) -> None:
        nonlocal printed_at
        if time.monotonic() - printed_at >= SECONDS_BETWEEN_LINES:
            printed_at = time.monotonic()
            print_status(f"  {decimal(received)} of {decimal(total)}")

    yield print_progress
