import json
import sqlite3
import threading
from contextlib import closing, suppress

import pytest

from crew.console.live import LiveConsole
from crew.console.replay import ReplayConsole
from crew.context import WorkspaceContext
from crew.skills import proposals
from crew.skills.proposer import Proposal
from crew.state.address import get_embedded_url
from crew.state.connection import get_connection
from crew.workflow.outcome import ResultKind, Status
from tests.support.cli_harness import get_target, make_step
from tests.support.console_driver import get_page_text, run_console, wait_until_async
from tests.support.polling import wait_until
from tests.support.scripted_server import RawReply, format_files


@pytest.fixture
def release(cli, monkeypatch):
    """An event that blocks the reply for slow.txt mid-stream. Also sets this process's CREW_HOME."""
    for name in ("CREW_HOME", "PATH"):
        monkeypatch.setenv(name, cli.env[name])
    release = threading.Event()

    def generate_chunks():
        start, rest = format_files({"slow.txt": "ok so far, and the rest\n"}).split(",")
        for text, done in ((start, False), (rest, True)):
            yield json.dumps({"message": {"content": text}, "done": done}).encode() + b"\n"
            release.wait(100)

    cli.intern.reply = lambda call: (
        RawReply(generate_chunks()) if get_target(call) == "slow.txt" else cli.generate_reply(call)
    )
    yield release
    release.set()


def create_console(cli) -> LiveConsole:
    return LiveConsole(WorkspaceContext(cli.workspace, cli.root / "config.json"), "")


async def capture_screen(app: LiveConsole | ReplayConsole, pilot):
    """Return the timeline, every step's status, and every page of the first step."""
    await pilot.press("home")
    pages = []
    for number in "1234568":
        await pilot.press(number)
        pages.append(get_page_text(app))
    statuses = [
        app.step_list.render_row(index).plain[1:11].strip() for index in range(len(app.step_list.keys))
    ]
    return repr(app.view_model.timeline), statuses, pages


def test_live_console_and_replay_show_same_timeline(cli, release):
    cli.write_plan(
        make_step(1, "a.txt"), make_step(2, "slow.txt", depends_on=[1]), make_step(3, "c.txt", depends_on=[2])
    )
    cli.replies |= {"a.txt": ["no\n", "ok\n"], "c.txt": ["no\n", "no\n", "no\n", "ok\n"]}
    cli.run_crew("submit-plan")
    live = create_console(cli)

    async def watch_run(pilot):
        await wait_until_async(lambda: "ok so far▌" in get_page_text(live))
        assert live.step_list.selected_key == "2"
        await pilot.press("1")
        await wait_until_async(
            lambda: "in flight" in get_page_text(live) and "«slow.txt»" in get_page_text(live)
        )
        await wait_until_async(
            lambda: "intern" in live.engine_workers and live.engine_workers["intern"].busy == 1
        )
        midway = live.view_model.offset, await capture_screen(live, pilot)
        release.set()
        await wait_until_async(lambda: live.view_model.run.ending and not live._poller.state.is_live)
        assert live.view_model.run.steps["3"].status is Status.FAILED
        await pilot.press("end", "r", "enter")
        await wait_until_async(
            lambda: live.view_model.run.ending and live.view_model.run.ending.kind is ResultKind.COMPLETED
        )
        return midway, await capture_screen(live, pilot)

    (offset, midway), final = run_console(live, watch_run)
    assert midway[1] == ["DONE", "RUNNING", "PENDING"]
    assert final[1] == ["DONE"] * 3
    assert "attempt 1 failed" in final[2][2]
    replay = ReplayConsole(cli.workspace, "", 1e-9)

    async def play_replay(pilot):
        while replay.view_model.offset < offset:
            replay.action_step()
        assert await capture_screen(replay, pilot) == midway
        await pilot.press("e")
        await wait_until_async(lambda: replay.get_mode() == "END")
        assert await capture_screen(replay, pilot) == final

    run_console(replay, play_replay)


def test_killed_recorder_and_corrupt_index_drop_and_duplicate_no_event(isolated_cli):
    cli, release = isolated_cli, threading.Event()
    cli.write_plan(*(make_step(n, f"{n}.txt") for n in range(1, 9)))
    cli.intern.reply = lambda call: (
        (get_target(call) != "8.txt" or release.wait(100)) and cli.generate_reply(call)
    )
    file = cli.workspace / ".crew/run_log.db"

    def read_indexed_events():
        with closing(sqlite3.connect(file)) as database, suppress(sqlite3.OperationalError):
            return [line for (line,) in database.execute("SELECT event FROM events ORDER BY id")]
        return []

    with cli.start_crew("run") as run:
        wait_until(lambda: file.exists() and "steps_ended" in "".join(read_indexed_events()))
        (reconciler := cli.machine.get_processes()["reconciler.embedded"]).suspend()
        wait_until(lambda: reconciler.status() == "stopped")
        for path in file.parent.glob("run_log.db*"):
            path.write_bytes(b"ruined" * 1000)
        reconciler.kill()
        release.set()
        assert "8 of 8 steps done" in run.communicate()[0]
    assert read_indexed_events() == cli.read_file(".crew/run_log.jsonl").split("\n")[:-1]
    assert len(cli.read_events("model_called")) == 16
    assert len(cli.read_events("steps_ended")) == 8


def test_keys_cancel_run_and_approve_skill(cli, release):
    cli.write_plan(make_step(1, "slow.txt"))
    cli.run_crew("submit-plan")
    proposals.save_proposal(cli.workspace, Proposal("say-ok", "Files say ok", "Write\u200b ok.", "It failed"))
    live = create_console(cli)

    async def press_keys(pilot):
        await pilot.press("a")
        await wait_until_async(lambda: live.screen.query("Page").first() is not live.page)
        assert r"Write\u200b ok." in [line.text for line in live.screen.query_one("Page").lines]
        await pilot.press("down", "enter")
        await wait_until_async(lambda: cli.has_path(".claude/skills/say-ok/SKILL.md"))
        await pilot.press("c", "enter")
        await wait_until_async(lambda: live.view_model.run.ending)

    run_console(live, press_keys)
    assert live.view_model.run.ending.kind is ResultKind.CANCELLED


def test_log_follows_run_and_partial_replies_need_a_subscriber(cli, release):
    cli.write_plan(make_step(1, "slow.txt"))
    cli.run_crew("submit-plan")
    with closing(get_connection(get_embedded_url()).redis.pubsub()) as subscriber:
        subscriber.psubscribe("crew:drafts*")
        assert subscriber.get_message(timeout=60)["type"] == "psubscribe"
        with cli.start_crew("log", "--follow") as log:
            assert "run_started" in log.stdout.readline()
            release.set()
            kinds = [line.split()[1] for line in log.stdout]
        assert subscriber.get_message(timeout=0.1) is None
    assert kinds == ["step_started", *["model_called"] * 2, "attempt_ended", "steps_ended", "run_ended"]
    assert log.returncode == 0
