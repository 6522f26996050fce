"""Names the setting to change if a check's output and the host's state show that the sandbox made it fail."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from crew.sandbox.layout import Layout
from crew.sandbox.read_policy import is_inside
from crew.sandbox.toolchains import find_editable_sources

_NO_NETWORK = re.compile(
    r"[Nn]etwork is (unreachable|down)|failure in name resolution|Name or service not known"
    r"|nodename nor servname|\b(ENETUNREACH|ENETDOWN|EAI_AGAIN|ENOTFOUND)\b|dial tcp: lookup |dial udp"
    r"|java\.net\.UnknownHostException: |Could not resolve host"
    # The messages of uv, cargo and maven in the offline mode that the sandbox selects.
    r"|network was disabled|Network connectivity is disabled|offline mode|--offline was specified"
)
_ECONNREFUSED = re.compile(r"[Cc]onnection refused|\bECONNREFUSED\b")
_READ_ONLY = re.compile(r"(?i:Read-only file system)|\bEROFS\b")
_EACCES = re.compile(r"(?i:Permission denied|Operation not permitted)|\b(EACCES|EPERM)\b")
_ENOENT = re.compile(r"(?i:No such file|not found|cannot find|does not exist)|\bENOENT\b")
# A path that starts a line is the program that reports the error.
_ABSOLUTE_PATH = re.compile(r"""['"`‘](/[^'"`’\n]+)|(?<=\s)(/[^\s:,'"`]+)""")  # noqa: RUF001
_VARIABLE_ERROR = re.compile(r"KeyError|(?i:\benv(ironment)? var|not set|unbound variable)")
_LINKED_DIRECTORIES = frozenset({".venv", "node_modules", ".git"})

_NETWORK_HINT = "Checks have no network. If this one needs it, set checks.network = true in your own config."
_READ_HINT = "Checks cannot read {}. If this one should, add it to checks.readable in your own config."
_WRITE_HINT = (
    "The sandbox denied this check a write. In your own config, checks.writable lists git-ignored "
    "directories that a check may change, and checks.sandbox = false lifts every limit."
)


def find_sandbox_hint(argv: Sequence[str], output: str, layout: Layout, home: Path, *, is_copy: bool) -> str:
    """`home` is the check's HOME. Return "" unless the sandbox was the cause."""
    if layout.checks.sandbox:
        is_offline = not layout.checks.network
        if is_offline and (_NO_NETWORK.search(output) or _is_host_server_refused(argv, output)):
            return _NETWORK_HINT
        if _READ_ONLY.search(output):
            return _WRITE_HINT
        if hint := next(_find_path_hints(output, layout, home, is_copy), ""):
            return hint
    for line in filter(_VARIABLE_ERROR.search, output.splitlines()):
        for name in re.findall(r"\b[A-Z][A-Z0-9_]{2,}\b", line):
            if name in layout.omitted_variables:
                return f"Checks get only ordinary variables. To pass {name}, add it to checks.env."
    return ""


def _is_host_server_refused(argv: Sequence[str], output: str) -> bool:
    """Return whether a connection was refused on a port that a server outside the sandbox listens on."""
    if not _ECONNREFUSED.search(output):
        return False
    import psutil

    try:
        sockets = psutil.net_connections("tcp")
    except psutil.Error:
        return False
    ports = set(re.findall(r"(?:port\W{0,3}|[\w\]]:|['\"], ?)(\d{2,5})\b", " ".join((*argv, output))))
    listeners = (socket.laddr for socket in sockets if socket.status == psutil.CONN_LISTEN)
    return any(address and str(address.port) in ports for address in listeners)


def _find_path_hints(output: str, layout: Layout, home: Path, is_copy: bool) -> Iterator[str]:
    visible = (layout.policy.project_root, *layout.policy.readable, Path("/proc"), Path("/dev"))
    for source in _find_editable_modules(output, layout):
        if not is_inside(source.resolve(), (*visible, *layout.policy.hidden)):
            yield _READ_HINT.format(source)
    for line in output.splitlines():
        is_denied = is_copy and bool(_EACCES.search(line))  # an overlay reports EROFS or ENOENT instead
        for match in _ABSOLUTE_PATH.finditer(line) if is_denied or _ENOENT.search(line) else ():
            path = Path(match[1] or match[2])
            if path.is_relative_to(home):
                path = Path(layout.variables.get("HOME", home), path.relative_to(home))
            if "\0" in str(path) or is_inside(path := Path(os.path.realpath(path)), layout.policy.hidden):
                continue
            if os.access(path, os.R_OK) and not is_inside(path, visible):
                yield _READ_HINT.format(path)
            elif is_denied and _is_writable_only_outside(path, layout.policy.project_root):
                yield _WRITE_HINT


def _find_editable_modules(output: str, layout: Layout) -> Iterator[Path]:
    """Yield the editable installs on PATH that provide a module which the check could not import."""
    for module in set(re.findall(r"No module named '(\w+)", output)):
        for entry in layout.variables["PATH"].split(os.pathsep):
            for source in find_editable_sources(Path(entry).parent):
                candidates = (module, f"{module}.py", f"../{module}/__init__.py")
                if any(os.path.exists(f"{source}/{candidate}") for candidate in candidates):
                    yield source


def _is_writable_only_outside(path: Path, project_root: Path) -> bool:
    if is_inside(path, [project_root]) and _LINKED_DIRECTORIES.isdisjoint(path.parts):
        return False
    return os.access(path if os.path.exists(path) else path.parent, os.W_OK)
