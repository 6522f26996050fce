"""State shared by the format readers while they convert one file and its attachments."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from crew.text import to_one_line

MAX_MARKUP_BYTES = 64_000_000
MAX_TABLE_CELLS = 5_000_000
_MARKER = re.compile(r"\[[^\[\]]*\]")


class DocumentError(Exception):
    """A file cannot be converted. `cause` is a predicate that follows the file's name."""

    def __init__(self, cause: str, remediation: str = "Split the file, or exclude it.") -> None:
        super().__init__(cause, remediation)
        self.cause, self.remediation = cause, remediation


def _merge_ranges(locations: Iterable[str]) -> list[str]:
    """Shorten consecutive locations: "page 2" and "page 3" become "page 2-3"."""
    merged: list[str] = []
    successor = None
    for location in locations:
        prefix, _, number = location.rpartition(" ")
        if location == successor:
            merged[-1] = f"{merged[-1].removesuffix(f'-{int(number) - 1}')}-{number}"
        else:
            merged.append(location)
        successor = f"{prefix} {int(number) + 1}" if number.isdecimal() else None
    return merged


class Extraction:
    def __init__(self, encoding: str | None = None) -> None:
        self.encoding = encoding  # the step's `encoding` key
        self.locations: list[str] = []  # outermost first, such as ["attachment a.pdf", "page 2"]
        self._omissions: dict[str, dict[str, None]] = {}
        self._markers: set[str] = set()
        self._markup_byte_count = self._cell_count = 0

    @contextmanager
    def enter_location(self, location: str) -> Iterator[None]:
        self.locations.append(to_one_line(location))
        try:
            yield
        finally:
            self.locations.pop()

    def make_marker(self, label: str) -> str:
        """Return `label` in brackets. Markers do not count as document text in `has_text`."""
        marker = f"[{to_one_line(label, 400).replace('[', '(').replace(']', ')')}]"
        self._markers.add(marker)
        return marker

    def report_omission(self, content: str, detail: str = "") -> str:
        """Record a warning that `content` is not converted. Return the marker that tells the model."""
        self._omissions.setdefault(to_one_line(content), {})[" ".join(self.locations)] = None
        return self.make_marker(f"not read: {content}, {detail}" if detail else f"not read: {content}")

    def list_warnings(self) -> tuple[str, ...]:
        warnings = []
        for content, all_locations in self._omissions.items():
            locations = _merge_ranges(filter(None, all_locations))
            warnings.append(f"{content} ({', '.join(locations)})" if locations else content)
        return tuple(warnings)

    def has_text(self, text: str) -> bool:
        unmarked = _MARKER.sub(lambda match: "" if match[0] in self._markers else match[0], text)
        return re.search(r"[^\s|]", unmarked.replace("<br>", "")) is not None

    def reserve_markup_bytes(self, byte_count: int) -> None:
        self._markup_byte_count += byte_count
        if self._markup_byte_count > MAX_MARKUP_BYTES:
            raise DocumentError(f"expands to more than the limit of {MAX_MARKUP_BYTES:,} bytes of markup")

    def reserve_cells(self, cell_count: int) -> None:
        self._cell_count += cell_count
        if self._cell_count > MAX_TABLE_CELLS:
            raise DocumentError(f"has more than the limit of {MAX_TABLE_CELLS:,} table cells")
