"""From a fresh clone, with nothing but Python:

    python3 bootstrap.py demo    install LocalCrew in .venv and run `crew demo`
    python3 bootstrap.py test    install it with its test tools, and run pytest

Further arguments go to that command.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTEST = ["python", "-m", "pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "loadfile"]
JOBS = {"demo": ("documents", ["crew", "demo"]), "test": ("dev", PYTEST)}


def install_project(extra: str) -> None:
    requirements = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    marker = VENV / f".installed-{extra}-{hashlib.sha256(requirements + bytes(ROOT)).hexdigest()[:16]}"
    if marker.exists():
        return
    print(f"Installing LocalCrew in {VENV}", flush=True)
    pip = [str(VENV / "bin/python"), "-m", "pip", "install", "--quiet", "--no-compile"]
    for command in (
        [sys.executable, "-m", "venv", str(VENV)],
        [*pip, "--constraint", "constraints.txt", "--editable", f".[{extra}]"],
    ):
        if subprocess.run(command, cwd=ROOT).returncode:
            sys.exit("The install failed. Fix the error above, and run this command again.")
    marker.touch()


def main(job: str = "", *arguments: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - this file is run before anything checks that
        sys.exit("LocalCrew needs Python 3.11 or later.")
    if job not in JOBS:
        sys.exit(__doc__)
    extra, (program, *command) = JOBS[job]
    install_project(extra)
    if job == "test":
        os.chdir(ROOT)
    path = str(VENV / "bin" / program)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # the install leaves compiling to the first import
    os.execv(path, [path, *command, *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])
