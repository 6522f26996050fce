import errno
import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from crew.cli.main import app
from crew.errors import CrewError
from crew.history import event_log, log_index
from crew.history.event_log import append_events, archive_run, get_log_path
from crew.history.log_index import LogIndex
from crew.workflow.events import Notice, StepsEnded
from crew.workflow.outcome import Outcome
from tests.support.run_factory import create_run, make_step_key


def get_database_path(workspace):
    return workspace / ".crew" / "run_log.db"


def run_query(workspace, sql):
    with closing(sqlite3.connect(get_database_path(workspace))) as connection:
        return connection.execute(sql).fetchall()


def is_in_sync(workspace):
    indexed = "".join(f"{line}\n" for (line,) in run_query(workspace, "SELECT event FROM events ORDER BY id"))
    return indexed.encode() == get_log_path(workspace).read_bytes()


def append_notice(workspace, index, text="more"):
    index.index_new_lines(append_events(workspace, [Notice(text=text)]))


def run_log_command(workspace, *args):
    result = CliRunner().invoke(app, ["log", "--workspace", str(workspace), *args], catch_exceptions=False)
    return result.stdout.split("\n")[:-1]


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.setattr(log_index, "PAUSE_SECONDS", 0)
    create_run(tmp_path, 3, failing={1})
    index = LogIndex(get_log_path(tmp_path))
    append_notice(tmp_path, index)
    yield index
    index.index_remaining()


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.text(max_size=20), st.sampled_from(["indexed", "killed", 1, 30, "power loss"])),
        max_size=6,
    )
)
def test_log_and_index_remain_consistent_after_kills(tmp_path_factory, writes):
    workspace = tmp_path_factory.mktemp("w")
    expected = create_run(workspace, 1)
    file, index = get_log_path(workspace), LogIndex(get_log_path(workspace))
    for text, failure in writes:
        event, before = Notice(text=text), file.read_bytes()
        if isinstance(failure, int):  # killed `failure` bytes before the end of the line
            file.write_bytes(before + f"{event.model_dump_json()}\n".encode()[:-failure])
        if failure == "power loss":  # a power loss drops a log line that is already indexed
            append_notice(workspace, index, "lost")
            file.write_bytes(before)
        length = append_events(workspace, [event])
        if failure == "indexed":
            index.index_new_lines(length)
        else:
            index = LogIndex(file)
        expected.append(event)
    index.index_remaining()
    assert list(event_log.LogReader(file)) == expected
    assert is_in_sync(workspace)


def test_append_on_full_disk_is_rolled_back(tmp_path, monkeypatch):
    create_run(tmp_path, 1)
    before, append = get_log_path(tmp_path).read_bytes(), event_log.append_lines

    def append_partially(file, lines):
        append(file, lines[:-5])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(event_log, "append_lines", append_partially)
    with pytest.raises(OSError, match="No space"):
        append_events(tmp_path, [Notice(text="one"), Notice(text="two")])
    assert get_log_path(tmp_path).read_bytes() == before


def test_reader_does_not_block_and_writer_delays_indexing(tmp_path, index):
    with closing(sqlite3.connect(get_database_path(tmp_path), isolation_level=None)) as other:
        other.execute("BEGIN")
        other.execute("SELECT * FROM events").fetchone()
        append_notice(tmp_path, index)
        assert is_in_sync(tmp_path)
        other.commit()
        other.execute("BEGIN IMMEDIATE")
        append_notice(tmp_path, index, "while it is locked")
        assert not is_in_sync(tmp_path)
        assert "while it is locked" in run_log_command(tmp_path, "--kind", "notice")[-1]
    index.index_new_lines(get_log_path(tmp_path).stat().st_size)
    assert is_in_sync(tmp_path)


@pytest.mark.parametrize(
    "corruption", ["garbage", "truncated", "removed", "DROP TABLE events", "PRAGMA user_version=1"]
)
def test_corrupt_database_is_rebuilt(tmp_path, index, corruption):
    file = get_database_path(tmp_path)
    if corruption == "removed":
        file.unlink()
    else:
        index.index_remaining()
        if corruption in ("garbage", "truncated"):
            file.write_bytes(b"x" * 9000 if corruption == "garbage" else file.read_bytes()[:6000])
        else:
            run_query(tmp_path, corruption)
    append_notice(tmp_path, index)
    assert is_in_sync(tmp_path)


def test_symlinked_database_is_replaced(tmp_path, index):
    index.index_remaining()
    get_database_path(tmp_path).unlink()
    get_database_path(tmp_path).symlink_to(tmp_path / "elsewhere")
    append_notice(tmp_path, index)
    assert is_in_sync(tmp_path)
    assert not (tmp_path / "elsewhere").exists()


def test_indexing_pauses_on_low_disk_space(tmp_path, index, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(log_index, "SPARE_BYTES", shutil.disk_usage(tmp_path).total)
        append_notice(tmp_path, index)
        assert not is_in_sync(tmp_path)
    append_notice(tmp_path, index)
    assert is_in_sync(tmp_path)


def test_database_is_deleted_when_quota_is_exceeded(tmp_path, monkeypatch):
    create_run(tmp_path, 3, text="long " * 2000)
    connect = sqlite3.connect

    def connect_with_quota(*args, **options):
        connection = connect(*args, **options)
        connection.execute("PRAGMA max_page_count = 20")
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_with_quota)
    monkeypatch.setattr(log_index, "BATCH_BYTES", 1000)
    LogIndex(get_log_path(tmp_path)).index_remaining()
    assert not list(get_database_path(tmp_path).parent.glob("run_log.db*"))
    assert len(run_log_command(tmp_path, "--kind", "step_started")) == 3


def test_log_is_readable_with_corrupt_state_file(tmp_path):
    stream = create_run(tmp_path, 1)
    (tmp_path / ".crew" / "run_state.json").write_text("{")
    assert len(run_log_command(tmp_path)) == len(stream)


def test_backlog_is_indexed_in_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(log_index, "BATCH_BYTES", 1000)
    create_run(tmp_path, 3)
    append_notice(tmp_path, index := LogIndex(get_log_path(tmp_path)))
    assert not is_in_sync(tmp_path)
    index.index_remaining()
    assert is_in_sync(tmp_path)


def test_documented_queries_return_rows(tmp_path, index):
    page = (Path(__file__).parents[3] / "docs" / "console.md").read_text()
    results = [
        run_query(tmp_path, sql) for sql in re.search(r"```sql\n(.*?);\n```", page, re.S)[1].split(";")
    ]
    assert results[0] == [("intern", 3, 1650, 1.2), ("manager", 2, 1100, 0.3)]
    assert results[1] == [("check", "`pytest -q` failed", 1)]
    assert len(results) > 2
    assert all(results)


@pytest.mark.parametrize("has_database", [True, False])
def test_log_filters_match_with_and_without_index(tmp_path, monkeypatch, has_database):
    create_run(tmp_path, 3, failing={1})
    append_events(tmp_path, [StepsEnded(outcomes={make_step_key(0): Outcome(), make_step_key(2): Outcome()})])
    if not has_database:
        monkeypatch.setattr(LogIndex, "_try_index_batch", lambda self: None)

    def query_events(*args):
        return [json.loads(line) for line in run_log_command(tmp_path, "--json", *args)]

    assert [event["step"] for event in query_events("--engine", "manager")] == [
        make_step_key(0),
        make_step_key(2),
    ]
    assert [
        event["role"] for event in query_events("--step", make_step_key(1), "--kind", "model_called")
    ] == ["executor"]
    assert [
        list(event["outcomes"]) for event in query_events("--step", make_step_key(2), "--kind", "steps_ended")
    ] == [[make_step_key(2)]] * 2
    assert len(query_events("--step", "1", "--kind", "tool_called", "--kind", "step_started")) == 6


def test_log_full_prints_escaped_replies(tmp_path):
    stream = create_run(tmp_path, 1, text="clear \x1b[2J")
    brief, full = run_log_command(tmp_path), "\n".join(run_log_command(tmp_path, "--full"))
    assert len(brief) == len(stream)
    assert "Reply 0" not in "".join(brief)
    assert r"Reply 0: clear \x1b[2J" in full
    assert "\x1b" not in full


def test_archived_run_keeps_log_and_index(tmp_path, index):
    index.index_remaining()
    archive_run(tmp_path, "20270115-080000-000abcd")
    create_run(tmp_path, 1, run_id="20270116-080000-000ef01")
    assert (tmp_path / ".crew/runs/20270115-080000-000abcd/run_log.db").exists()
    assert len(run_log_command(tmp_path, "--kind", "step_started", "--run", "abcd")) == 3
    assert len(run_log_command(tmp_path, "--kind", "step_started")) == 1
    invalid = {("--run", "2027"): "2 runs", ("--run", "../x"): "no run", ("--kind", "x"): "kinds are"}
    for args, cause in (invalid | {("--step", "9"): "no step 9"}).items():
        with pytest.raises(CrewError, match=cause):
            run_log_command(tmp_path, *args)


def test_newer_log_version_is_rejected(tmp_path):
    create_run(tmp_path, 1)
    get_log_path(tmp_path).write_bytes(
        get_log_path(tmp_path).read_bytes().replace(b'"version":1', b'"version":7')
    )
    with pytest.raises(CrewError, match="format version 7"):
        run_log_command(tmp_path)
