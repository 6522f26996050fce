"""Advice to open the sandbox appears only if the sandbox made the check fail."""

import socket

import pytest


@pytest.mark.parametrize(
    "code",
    [
        "import absent_module",
        "open('absent.txt')",
        "open('/absent/file')",
        "{}['SOME_KEY']",
        "raise PermissionError('Permission denied for this role')",
        "import os; os.execv(os.path.abspath('data'), ['data'])",
        "import os; os.execv('/bin/sh', ['/bin/sh', '-c', './data'])",
    ],
)
def test_ordinary_failure_has_no_hint(confined, code):
    confined.write_file("data")
    result = confined.run_python(code)
    assert result.exit_code != 0
    assert result.sandbox_hint == ""


def test_refused_connection_has_no_hint_if_no_server_listens_outside(confined):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        code = f"raise ConnectionRefusedError('Connection refused: localhost:{unused.getsockname()[1]}')"
        assert confined.run_python(code).sandbox_hint == ""


def test_unreadable_file_names_checks_readable(confined):
    (file := confined.home / "my data.csv").write_text("x")
    for code in (f"open({str(file)!r})", "import os; open(os.path.expanduser('~/my data.csv'))"):
        assert f"cannot read {file}" in confined.run_python(code).sandbox_hint
        assert confined.run_python(code, readable=("~/my data.csv",)).exit_code == 0
