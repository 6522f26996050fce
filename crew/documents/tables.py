"""Format tables as pipe-delimited rows in which every cell keeps its column."""

from collections.abc import Sequence

from crew.documents.extraction import Extraction

MERGED_LEFT, MERGED_UP = "←", "↑"


def format_table(rows: Sequence[Sequence[str]], extraction: Extraction) -> str:
    column_count = max(map(len, rows), default=0)
    extraction.reserve_cells(column_count * len(rows))
    lines = []
    for row in rows:
        cells = [cell.strip() for cell in row]
        if column_count == 1:
            lines += cells
        elif any(cell.startswith("| ") or "\n| " in cell for cell in cells):
            # The rows of a nested table cannot share one line, so each cell becomes a labelled block.
            for number, cell in enumerate(cells, 1):
                lines += [extraction.make_marker(f"column {number}"), cell] if cell else []
        elif any(cells):
            cells += [""] * (column_count - len(cells))
            lines.append(f"| {' | '.join(map(_format_cell, cells))} |")
        elif lines and lines[-1]:
            lines.append("")
    return "\n" + "\n".join(lines) + "\n\n"


def _format_cell(text: str) -> str:
    return "<br>".join(filter(None, map(str.strip, text.replace("|", r"\|").split("\n"))))
