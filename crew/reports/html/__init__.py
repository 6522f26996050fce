"""`crew report --html`: a self-contained page.

The run is embedded as JSON and inserted only as text nodes. The CSP allows only the inline script and style.
"""

import base64
import hashlib
import json
from importlib.resources import files
from pathlib import Path
from string import Template

from crew.atomic import write_atomically
from crew.errors import CrewError
from crew.history.event_log import get_log_path
from crew.history.snapshot import Snapshot
from crew.reports.html.data import build_report_data
from crew.workspace.state_directory import ensure_state_directory

PAGE_FILE = "run_report.html"


def write_html_report(
    workspace: Path, run: Snapshot, out: Path | None = None, *, is_live: bool = False
) -> Path:
    file = out.absolute() if out else ensure_state_directory(workspace) / PAGE_FILE
    if (file.exists() and not file.is_file()) or not file.parent.is_dir():
        raise CrewError(f"{file} cannot be written.", "Set --out to a file in an existing directory.")
    data = json.dumps(build_report_data(run, get_log_path(workspace), is_live=is_live), separators=(",", ":"))
    style = _read_asset("page.css")
    script = "\n".join(map(_read_asset, ("dom.js", "timeline.js", "steps.js", "page.js")))
    fields = {"data": data.replace("<", "\\u003c"), "style": style, "script": script}
    hashes = {"style_sha": _compute_csp_hash(style), "script_sha": _compute_csp_hash(script)}
    write_atomically(file, Template(_read_asset("page.html")).substitute(fields | hashes).encode())
    return file


def _read_asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _compute_csp_hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
