"""Poetry names a virtualenv after a hash of the project's path, which differs in a copy."""

import base64
import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


def alias_poetry_environments(link: Path, copies: Mapping[Path, Path]) -> None:
    """Replace `link`, a symlink to Poetry's virtualenvs, by a directory that names them after `copies`.

    `copies` maps each project directory to its copy.
    """
    if not link.is_symlink():
        return
    environments = link.resolve()
    link.unlink()
    link.mkdir()
    renames = {f"-{_hash_path(source)}": f"-{_hash_path(copy)}" for source, copy in copies.items()}

    def rename_all(text: str) -> str:
        for old, new in renames.items():
            text = text.replace(old, new)
        return text

    with suppress(OSError, ValueError):
        for name in os.listdir(environments):
            if (alias := rename_all(name)) != name:
                (link / alias).symlink_to(environments / name)
        (link / "envs.toml").write_text(rename_all((environments / "envs.toml").read_text("utf-8")), "utf-8")


def _hash_path(directory: Path) -> str:
    """As in `EnvManager.generate_env_name` of Poetry."""
    return base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(directory)).digest()).decode()[:8]
