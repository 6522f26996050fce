import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.plan.check_rules import find_check_errors
from crew.plan.commands import parse_command


@given(st.text("ab '\"\\\t$#", max_size=14).map(lambda line: line.strip(" \t")))
def test_splitting_matches_shlex(line):
    try:
        words = shlex.split(line)
    except ValueError:
        assert not parse_command(line).is_balanced
    else:
        assert parse_command(line).is_balanced
        assert list(parse_command(line).argv) == words


@pytest.mark.parametrize(
    ("line", "paths"),
    [
        ("pytest -q ./tests/test_a.py::test_b --cov=src", ("tests/test_a.py", "src")),
        ("grep -q . a.txt", ("a.txt",)),
        ("grep -A 2 -e x -r .", ("",)),
        ("grep -f words a", ("words", "a")),
        ("jq -e . a.json", ("a.json",)),
        ("go test ./...", ("test", "")),
        ("eslint 'src/**/*.ts'", ("src",)),
        ("python3 -c 'import a' b", ("b",)),
    ],
)
def test_paths_are_extracted_from_arguments(line, paths):
    assert parse_command(line).paths == paths


@pytest.mark.parametrize(
    "line",
    [
        "grep -E 'a|b' {{item}}",
        "grep -c {{stem}} {{item}}",
        "grep -q /api/users a",
        "grep -q '../utils' a",
        "grep -q end$ a",
        "grep -rq --include *.py x src",
        "grep -q '{{title}}' {{item}}",
        "gcc -c {{item}}",
        "bash -n {{item}}",
        "python3 -m pytest -c {{dir}}/pytest.ini",
        "python3 tool.py -c {{item}}",
        'python3 -c "import sys; a = 1 > 0\nopen(sys.argv[1])" {{item}}',
        "node -e 'require(process.argv[1])' ./{{item}}",
    ],
)
def test_valid_check_has_no_errors(line):
    assert find_check_errors(line, for_each=True) == []


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ls a|wc", "'|'"),
        ("ls a 2>&1", "'>&'"),
        ("ls && ls", "'&&'"),
        ("ls\nls", "no shell"),
        ("ls $HOME", "$HOME"),
        ('test -n "$(ls)"', "no shell"),
        ("ls found/*.json", "glob"),
        ("grep 'a b", "unclosed quote"),
        (" ", "not a command"),
        ("cat /etc/hostname", "absolute"),
        ("ruff --config=/x .", "absolute"),
        ("grep -f /x a", "absolute"),
        ("grep ok a/../../b", "'..'"),
        ("bash -c true", "bash -n FILE"),
        ("bash -n +n", "bash -n FILE"),
        ("bash a.sh", "bash -n FILE"),
        ("python3 -c 'import {{stem}}'", "sys.argv[1]"),
        ("python3.12 -W ignore -Ic 'import {{stem}}'", "sys.argv[1]"),
        ("python3 '-cimport {{stem}}'", "sys.argv[1]"),
        ("uv run python -c 'import {{stem}}'", "sys.argv[1]"),
        ("node --eval=f('{{item}}')", "as code"),
        ("node -p -e 'f({{item}})'", "as code"),
        ("npx tsx -e 'f({{item}})'", "as code"),
        ("test -s {{file}}", "{{item}}"),
    ],
)
def test_invalid_check_reports_its_error(line, expected):
    (error,) = find_check_errors(line, for_each=True)
    assert expected in error
