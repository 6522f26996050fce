import os
import shutil
import subprocess

import pytest

from tests.support.cli_harness import get_target, make_step
from tests.support.fixtures import CACHE_DIRECTORY

VERSION = "5.6.3"
CONFIG = '{"compilerOptions": {"strict": true, "types": [], "lib": ["es5"], "skipLibCheck": true}}'


@pytest.fixture
def typescript():
    """A node_modules directory that holds the compiler."""
    directory = CACHE_DIRECTORY / f"typescript-{VERSION}"
    if not (shutil.which("npm") and shutil.which("node")):
        pytest.skip("node and npm are needed to install and run the TypeScript compiler")
    if not (directory / "node_modules/.bin/tsc").exists():
        directory.mkdir(parents=True, exist_ok=True)
        install = ["npm", "install", "--no-audit", "--no-fund", f"typescript@{VERSION}"]
        subprocess.run([*install, "--prefix", directory], check=True, stdin=subprocess.DEVNULL)
    return directory / "node_modules"


def make_module(n, annotation=""):
    """Return the source of module `n`. All others import module 0, so only the project type-checks."""
    if n == 0:
        return f"export function scale0(size{annotation}) {{\n  return size * 2;\n}}\n"
    return (
        'import { scale0 } from "./m0";\n\n'
        f"export function scale{n}(size{annotation}) {{\n  return scale0(size) + {n};\n}}\n"
    )


@pytest.mark.timeout(300)
def test_retry_reruns_only_files_named_by_tsc(cli, typescript):
    shutil.copytree(typescript, cli.workspace / "node_modules", symlinks=True)
    cli.write_file(".gitignore", "node_modules/\n")
    cli.write_file("tsconfig.json", CONFIG)
    for n in range(50):
        cli.write_file(f"src/m{n}.js", make_module(n))
        cli.replies[f"src/m{n}.ts"] = [make_module(n, ": number")]
    invalid_paths = ["src/m1.ts", "src/m17.ts", "src/m42.ts"]
    for n in (1, 17, 42):
        cli.replies[f"src/m{n}.ts"].insert(0, make_module(n, ": string"))
    target = "src/{{stem}}.ts"
    fields = {"for_each": "**/*.js", "rename_files": [{"from": "{{item}}", "to": target}]}
    cli.write_plan(
        make_step(1, target, f"grep -q 'size: ' {target}", **fields), final_checks=["tsc --noEmit"]
    )

    assert "src/m17.ts(4,17): error TS2345" in cli.run_crew("run", "--no-audit", exit_code=1)
    assert sorted(os.listdir(cli.workspace / "src")) == sorted(f"m{n}.ts" for n in range(50))

    cli.intern.calls.clear()
    assert "final check passed: tsc --noEmit" in cli.run_crew("retry", "--no-audit")
    assert sorted(map(get_target, cli.intern.calls)) == invalid_paths
    for call in cli.intern.calls:
        assert [path for path in invalid_paths if f"{path}(4,17): error" in call.prompt] == [get_target(call)]
    assert all(cli.read_file(f"src/m{n}.ts") == make_module(n, ": number") for n in range(50))

    assert "50 of 50 steps done (50 unchanged" in cli.run_crew("run", "--no-audit")
