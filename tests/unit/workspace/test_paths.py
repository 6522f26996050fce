import os
import posixpath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.workspace.paths import PathError, normalise_path, resolve_read_path, resolve_write_path


@pytest.mark.parametrize(
    ("path", "normal"),
    [("./a//b/", "a/b"), ("my dir/é.py", "my dir/é.py"), ("a..b/..c", "a..b/..c"), ("~draft", "~draft")],
)
def test_path_is_normalised(path, normal):
    assert normalise_path(path) == normal


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("/etc/x", "absolute"),
        ("~/x", "absolute"),
        ("C:\\x", "absolute"),
        ("a/../b", "'..'"),
        ("..", "'..'"),
        ("a\0b", "NUL"),
        ("a\nb", "control"),
        ("", "empty"),
        ("./", "empty"),
        ("é" * 128, "too long"),
        ("a\udce9", "UTF-8"),
    ],
)
def test_rejected_path_has_reason(path, reason):
    with pytest.raises(PathError, match=reason):
        normalise_path(path)


@given(st.text("ab./~\\: \0", max_size=12))
def test_accepted_path_is_normal_and_inside(path):
    try:
        normal = normalise_path(path)
    except PathError:
        return
    assert normalise_path(normal) == normal == posixpath.normpath(path)
    assert posixpath.normpath(posixpath.join("/ws", normal)).startswith("/ws/")


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    root = tmp_path_factory.mktemp("links").resolve()
    for directory in ("ws/src", "ws/.git", "ws-outside"):
        (root / directory).mkdir(parents=True)
    links = {"out": "../ws-outside", "git": ".git", "alias": "src", "loop": "loop", "gone": "../nothing"}
    for name, target in (links | {".git/back": "../src/a", "trick": "loop/../out"}).items():
        (root / "ws" / name).symlink_to(target)
    (root / "entrance").symlink_to("ws")
    return root / "ws"


def test_internal_symlinks_are_followed(linked):
    assert resolve_write_path(linked.parent / "entrance", "alias/new/a.py") == linked / "src/new/a.py"
    assert resolve_read_path(linked, "git/config") == linked / ".git/config"


@pytest.mark.parametrize("path", ["out/a", "out", "gone", "loop", "trick/a"])
def test_symlink_cannot_leave_workspace(linked, path):
    with pytest.raises(PathError, match="link"):
        resolve_read_path(linked, path)


@pytest.mark.parametrize(
    "path", [".git/x", "a/.GIT/x", "a/.git", ".Crew/x", "a/.claude/x", "git/x", "git/back", ".g\u200cit/x"]
)
def test_protected_directories_are_not_writable(linked, path):
    with pytest.raises(PathError, match="no step may change"):
        resolve_write_path(linked, path)


NAMES = ["src", "out", "git", "alias", "loop", "gone", "trick", "back", ".git", ".github", "..", ".", "a"]


@given(st.lists(st.sampled_from(NAMES), min_size=1, max_size=4).map("/".join))
def test_writable_path_resolves_inside_workspace(linked, path):
    try:
        real = resolve_write_path(linked, path)
    except PathError:
        return
    assert str(real) == os.path.realpath(linked / path)
    assert ".git" not in real.relative_to(linked).parts
