"""`python -m workers.install NAME` installs conda-forge's build of a program under CREW_HOME."""

import asyncio
import shutil
import sys
from pathlib import Path

import rattler

from crew.atomic import lock_file
from crew.home import ensure_home_directory
from crew.programs import PROGRAMS, get_install_marker, get_install_prefix


def install_program(name: str) -> None:
    programs = ensure_home_directory("programs")
    with lock_file(programs / f"{name}.lock"):
        if get_install_marker(name).exists():
            return
        downloads = programs / f"{name}.download"
        # Packages have their prefix written into them, so they cannot be installed elsewhere and moved.
        for stale_directory in (get_install_prefix(name), downloads):
            shutil.rmtree(stale_directory, ignore_errors=True)
        try:
            asyncio.run(_fetch_package(name, downloads))
        finally:
            shutil.rmtree(downloads, ignore_errors=True)
        get_install_marker(name).touch()


def build_package_spec(name: str, virtual_packages: set[str]) -> str:
    """Choose Ollama's CUDA build, which is gigabytes larger, only if `virtual_packages` has a driver."""
    spec = PROGRAMS[name].spec
    if name == "ollama" and "__linux" in virtual_packages:
        return f"{spec}[build={'cuda' if '__cuda' in virtual_packages else 'cpu'}*]"
    return spec


async def _fetch_package(name: str, downloads: Path) -> None:
    virtual_packages = [package.into_generic() for package in rattler.VirtualPackage.detect()]
    records = await rattler.solve(
        ["conda-forge"],
        [build_package_spec(name, {package.name.normalized for package in virtual_packages})],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=virtual_packages,
    )
    version = next(record.version for record in records if record.name.normalized == PROGRAMS[name].package)
    megabytes = sum(record.size or 0 for record in records) / 1e6
    prefix = get_install_prefix(name)
    message = f"Installing {name} {version} from conda-forge ({megabytes:.0f} MB) in {prefix}"
    print(message, file=sys.stderr, flush=True)
    await rattler.install(
        records, prefix, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty()
    )


def main() -> int:
    try:
        install_program(sys.argv[1])
    except KeyboardInterrupt:
        return 130
    except Exception as error:  # rattler's errors share no base class
        print(" ".join(str(error).split()), flush=True)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
