"""Extraction of an HTML page's main text, in a subprocess.

A few kilobytes of table spans can occupy trafilatura for 30 s, and only a process can be killed on timeout.
"""

import subprocess
import sys

from crew.web.errors import WebError


def extract_main_text(html: str, timeout_seconds: float) -> str:
    # -P keeps the working directory, which may be an untrusted repository, out of sys.path.
    command = [sys.executable, "-P", "-m", __name__]
    try:
        child = subprocess.run(command, input=html.encode(), capture_output=True, timeout=timeout_seconds)
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    if child.returncode:
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise WebError(f"the page's HTML cannot be read: {last_line}")
    return child.stdout.decode()


if __name__ == "__main__":
    import trafilatura

    # Given bytes, trafilatura would decompress them without a size limit.
    text = trafilatura.extract(sys.stdin.buffer.read().decode(), include_comments=False)
    sys.stdout.buffer.write((text or "").encode())
