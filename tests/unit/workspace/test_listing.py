import os
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.workspace.globs import compile_glob, escape_glob, get_literal_prefix, is_glob
from crew.workspace.listing import list_files, match_globs


def create_files(root, *paths, **ignores):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text("x")
    for directory, text in ignores.items():
        (root / directory.replace("top", ".") / ".gitignore").write_bytes(text.encode())


@pytest.mark.parametrize(
    ("pattern", "matches", "misses"),
    [
        ("*.py", "a.py", "src/a.py"),
        ("./src/**/*.py", "src/a.py", "src2/a.py"),
        ("src/**", "src/a/b/c", "src"),
        ("**/*.py", "a/b/c.py", ".venv/c.py"),
        (".*", ".env", "env"),
        ("*", "a", ".env"),
        ("*.{ts,tsx}", "a.tsx", "a.t"),
        ("[a-c]?.md", "b1.md", "d1.md"),
        ("a[!x]b", "ayb", "a/b"),
        ("app/[id]/*.ts", "app/[id]/a.ts", "app/x/a.ts"),
        ("*a*a*a*a*a*a*a*a*a*a*a*a*b", "a" * 200 + "b", "a" * 200),
    ],
)
def test_glob_matches_expected_paths(pattern, matches, misses):
    assert compile_glob(pattern)(matches)
    assert not compile_glob(pattern)(misses)


def test_route_directory_is_not_a_glob():
    assert [is_glob(text) for text in ("app/[id].ts", "{{item}}", "[0-9].md", "a.{b,c}")] == [0, 0, 1, 1]


NAME = st.text("ab*?[]{},!\\-^", min_size=1, max_size=8)


@given(NAME, NAME)
def test_escaped_name_matches_only_itself(name, other):
    assert compile_glob(escape_glob(name))(name)
    assert compile_glob(escape_glob(name))(other) == (name == other)
    assert get_literal_prefix(escape_glob(name) + "*") == name


@given(NAME, NAME)
def test_any_pattern_compiles_and_matches_share_its_prefix(pattern, name):
    assert not compile_glob(pattern)(name) or name.startswith(get_literal_prefix(pattern))


def test_nested_ignore_files_accept_bom_and_crlf(tmp_path):
    files = ("a.log", "src/keep.log", "src/b.log", "build/x", ".crew/state", ".git/HEAD")
    create_files(
        tmp_path, *files, top="\ufeff*.log\r\n!\r\n[z-a]\r\nbuild/\r\n.gitignore\r\n", src="!keep.log\n"
    )
    assert list_files(tmp_path) == ["src/keep.log"]


def test_ignored_directory_matches_only_when_named(tmp_path):
    create_files(
        tmp_path, "a.txt", "data/x/b.txt", "raw/c.txt", "src/d.txt", "src/gen/e.txt", top="data\nraw/*\ngen\n"
    )
    assert match_globs(tmp_path, ["**/*.txt"]) == ["a.txt", "src/d.txt"]
    assert match_globs(tmp_path, ["src/**/*.txt"]) == ["src/d.txt"]
    assert match_globs(tmp_path, ["data/**/*.txt", "raw/*"]) == ["data/x/b.txt", "raw/c.txt"]


def test_exclusions_apply_to_files_and_directories_in_any_order(tmp_path):
    create_files(tmp_path, "a.py", "p/__init__.py", "p/b.py", "old/x/c.py")
    assert match_globs(tmp_path, ["!old", "**/*.py", "!**/__init__.py"]) == ["a.py", "p/b.py"]


def test_only_regular_files_of_the_workspace_are_listed(tmp_path):
    create_files(tmp_path, "ws/a", "outside/b")
    workspace = tmp_path / "ws"
    for name, target in {"in": "a", "out": "../outside/b", "dir": "../outside", "loop": "."}.items():
        (workspace / name).symlink_to(target)
    os.mkfifo(workspace / ".gitignore")
    assert list_files(workspace) == ["a", "in"]
    assert match_globs(workspace, ["dir/*", "../outside/*", "out"]) == []


FILES = ["a.py", "b.log", "d/a.py", "d/b.log", "d/e/a.py", "d/e/c", "e/c", "e/d/b.log", "c"]
LINE = st.tuples(
    st.sampled_from(["", "", "!"]),
    st.sampled_from(["", "", "/", "**/", "d/", "*/", "./"]),
    st.sampled_from(
        [
            "*",
            "*.py",
            "*.log",
            "d",
            "e",
            "c",
            "[a-c]*",
            "?",
            "e/**",
            "**",
            "{c,d}",
            "c  ",
            "[[:alpha:]]",
            "\\c",
            "[^a]",
            "**.py",
            "d/**/c",
        ]
    ),
    st.sampled_from(["", "", "/"]),
).map("".join)
IGNORE_FILE = st.lists(LINE, max_size=4).map("\n".join)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    subprocess.run(["git", "init", "-q", root], check=True)
    create_files(root, *FILES)
    return root


@pytest.mark.skipif(not shutil.which("git"), reason="compares with git")
@given(IGNORE_FILE, IGNORE_FILE)
def test_listing_equals_git_ls_files(repository, top, nested):
    create_files(repository, top=top, d=nested)
    command = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
    assert list_files(repository) == sorted(
        subprocess.check_output(command, cwd=repository, text=True).split()
    )
