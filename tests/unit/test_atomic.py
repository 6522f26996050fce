"""Atomic file writes."""

import errno
import os

import pytest

from crew.atomic import write_atomically


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_failed_write_keeps_old_file_and_removes_temp_file(tmp_path, monkeypatch, error):
    def raise_error(descriptor):
        raise error

    (file := tmp_path / "keys").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises(type(error)):
        write_atomically(file, b"new", durable=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o666])
def test_mode_is_set_before_rename(tmp_path, monkeypatch, mode):
    modes = []
    monkeypatch.setattr(os, "replace", lambda temp_file, file: modes.append(temp_file.stat().st_mode & 0o777))
    write_atomically(tmp_path / "plan", b"new", mode=mode)
    assert modes == [mode]
