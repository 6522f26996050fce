"""Finds the directories that the programs on a PATH need in order to run."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

_PROGRAM_DIRECTORIES = ("bin", "sbin", "shims")
_PREFIX_MARKERS = ("pyvenv.cfg", "conda-meta", "lib", "libexec", "versions", "installs", "pkg/tool")
_DISTRIBUTION = (Path("/usr/bin"), Path("/usr/sbin"), Path("/bin"), Path("/sbin"))


def find_required_paths(
    search_path: Iterable[Path], shared_dirs: frozenset[Path], is_trusted: Callable[[Path], bool]
) -> set[Path]:
    """Return the trusted `search_path` entries, their prefixes, symlink targets and interpreters."""
    required: set[Path] = set()
    pending = list(search_path)
    visited = set(_DISTRIBUTION)
    while pending:
        directory = pending.pop()
        if directory in visited or not os.access(directory, os.R_OK | os.X_OK) or not directory.is_dir():
            continue
        visited.add(directory)
        if not is_trusted(directory):
            continue
        prefix = _find_prefix(directory, shared_dirs)
        required.add(prefix or directory)
        pending.append(directory.resolve())
        for program in _find_target_programs(directory, is_trusted, read_shebangs=prefix is None):
            required.add(program)
            if _find_prefix(program.parent, shared_dirs):
                pending.append(program.parent)
            else:
                required.update(parent for parent in program.parents if parent.name == "node_modules")
        if prefix:
            pending += _read_venv_homes(prefix)
            required.update(find_editable_sources(prefix))
    return required


def find_environment_paths(environment: Path) -> Iterator[Path]:
    """Yield what an untrusted virtualenv needs outside itself: real paths that are verified to be Python.

    Its symlinks, `.pth` files and editable finders could name any directory, so they grant nothing.
    """
    real = Path(os.path.realpath(environment))
    if not os.path.isfile(real / "pyvenv.cfg"):
        return
    if os.path.islink(environment):
        yield from (real / name for name in ("pyvenv.cfg", "bin", "lib") if not os.path.islink(real / name))
    interpreter = Path(os.path.realpath(real / "bin/python"))
    for directory in (interpreter.parent, *_read_venv_homes(real)):
        prefix = Path(os.path.realpath(directory)).parent
        if any(prefix.glob("lib/py*3*/os.py")):
            yield prefix
            if interpreter.parent == prefix / "bin" and os.path.isfile(interpreter):
                yield interpreter  # the prefix may be a shared directory, such as ~/.local


def _find_prefix(directory: Path, shared_dirs: frozenset[Path]) -> Path | None:
    parent = directory.parent
    if directory.name not in _PROGRAM_DIRECTORIES or parent.resolve() in shared_dirs:
        return None
    return parent if any(os.path.exists(parent / marker) for marker in _PREFIX_MARKERS) else None


def _find_target_programs(
    directory: Path, is_trusted: Callable[[Path], bool], read_shebangs: bool
) -> Iterator[Path]:
    for entry in list(os.scandir(directory)):
        if entry.is_symlink():
            target = directory.resolve() / os.readlink(entry)
            if is_trusted(target):
                yield Path(os.path.normpath(target))
                yield Path(os.path.realpath(entry))
        elif read_shebangs and entry.is_file() and os.access(entry, os.R_OK | os.X_OK):
            with open(entry, "rb") as script:
                if interpreter := re.match(rb"#! ?(/[^\s\0]+)", script.read(256)):
                    yield Path(os.fsdecode(interpreter[1]))


def _read_venv_homes(prefix: Path) -> list[Path]:
    homes = re.findall(r"(?m)^home *= *(/[^\0\n]*?)\s*$", _read_text(prefix / "pyvenv.cfg"))
    return list(map(Path, homes))


def find_editable_sources(prefix: Path) -> Iterator[Path]:
    for packages in prefix.glob("lib/python*/site-packages"):
        for listing in packages.glob("*.pth"):
            yield from map(Path, re.findall(r"(?m)^(/.*?)\s*$", _read_text(listing)))
        for finder in packages.glob("_*editable*.py"):
            for source in re.findall(r"'(/[^'\n]+)'", _read_text(finder)):
                yield Path(source.removesuffix("/__init__.py"))
                yield Path(f"{source}.py")


def _read_text(file: Path) -> str:
    return os.fsdecode(file.read_bytes()) if os.path.isfile(file) and os.access(file, os.R_OK) else ""
