from dataclasses import replace

import pytest
from typer.testing import CliRunner

from crew.cli.main import app as crew
from crew.console.replay import ReplayConsole
from crew.console.view_model import RunViewModel
from crew.history.event_log import append_events, archive_run, require_run
from crew.history.run_archive import find_stored_run
from crew.workflow.events import ModelCalled
from crew.workflow.outcome import Status
from tests.support.console_driver import get_page_text, render_rows, run_console, wait_until_async
from tests.support.run_factory import START_TIME, create_run, make_step_key

FROZEN_SPEED = 1e-9  # so slow that the clock applies no event


def test_replay_steps_seeks_to_end_and_restarts(tmp_path):
    create_run(tmp_path, 300, failing={250})
    app = ReplayConsole(tmp_path, "", FROZEN_SPEED)

    async def run_scenario(pilot):
        await pilot.press("n")
        assert [row[1:].split()[0] for row in render_rows(app.step_list)[:2]] == ["RUNNING", "PENDING"]
        assert app.get_mode() == "PAUSED"
        await pilot.press("e")
        await wait_until_async(lambda: app.get_mode() == "END")
        assert any(row.startswith("▸FAILED") and "module_250" in row for row in render_rows(app.step_list))
        app.step_list.action_move(1000)  # the next key arrives before the app handles the Moved message
        app.action_page("diff")
        assert app.step_list.selected_key == make_step_key(299)
        await pilot.press("home", "down")
        assert app.step_list.selected_key == make_step_key(1)
        await pilot.press("end", "f", "f")
        assert app.step_list.keys == [make_step_key(250)]
        await pilot.press("escape", "slash", "2", "9", "9", "enter")
        await wait_until_async(lambda: app.step_list.keys == [make_step_key(299)])
        await pilot.press("b")
        assert app.view_model.run.count_statuses() == {Status.PENDING: 300}

    run_console(app, run_scenario)


def test_pages_escape_model_output(tmp_path):
    create_run(tmp_path, 1, text="[b]x[/b] [/oops] \x1b]0;t\x07\r")
    app = ReplayConsole(tmp_path, "", 1e6)

    async def run_scenario(pilot):
        await wait_until_async(lambda: app.get_mode() == "END")
        for number in "123456":
            await pilot.press(number)
            assert r"[b]x[/b] [/oops] \x1b]0;t\x07" in get_page_text(app), number
        assert 'fs.read {"path": "a"}' in render_rows(app.page)[1]
        await pilot.press("7")
        assert "intern at localhost:11434" in get_page_text(app)

    run_console(app, run_scenario)


def test_view_model_continues_after_log_is_archived(tmp_path):
    create_run(tmp_path, 8)
    model = RunViewModel(find_stored_run(tmp_path))
    model.apply_events(until=START_TIME + 2.2)
    assert model.run.count_statuses() == {Status.DONE: 1, Status.RUNNING: 4, Status.PENDING: 3}
    archive_run(tmp_path, model.run.run_id)
    create_run(tmp_path, 1, run_id="20270116-080000-000ef01")
    model.apply_events()
    assert model.run.count_statuses() == {Status.DONE: 8}


def test_skipped_status_is_loaded_from_state_file(tmp_path):
    create_run(tmp_path, 1, failing={0})
    run = require_run(tmp_path)
    run.steps[make_step_key(0)] = replace(run.steps[make_step_key(0)], status=Status.SKIPPED)
    run.save_state(tmp_path)
    model = RunViewModel(find_stored_run(tmp_path))
    model.apply_events()
    model.load_state_file()
    assert model.run.count_statuses() == {Status.SKIPPED: 1}


def test_replay_skips_idle_time_before_later_planner_event(tmp_path):
    create_run(tmp_path, 1)
    planned = ModelCalled(
        at=START_TIME * 2, role="planner", engine="manager", model="m", host="h", messages=()
    )
    append_events(tmp_path, [planned])
    app = ReplayConsole(tmp_path, "", 1e6)
    run_console(app, lambda pilot: wait_until_async(lambda: app.get_mode() == "END"))
    assert app.view_model.run.count_statuses() == {Status.DONE: 1}


def test_killed_run_has_no_running_step(tmp_path):
    create_run(tmp_path, 2, ends=False)
    app = ReplayConsole(tmp_path, "", 1e6)
    run_console(app, lambda pilot: wait_until_async(lambda: app.get_mode() == "END"))
    assert app.view_model.run.count_statuses() == {Status.DONE: 1, Status.PENDING: 1}


@pytest.mark.parametrize("command", ["console", "replay"])
def test_non_terminal_is_rejected(command):
    assert "needs a terminal" in str(CliRunner().invoke(crew, [command]).exception)


@pytest.mark.parametrize("speed", ["0", "-1", "nan", "inf"])
def test_speed_must_be_positive_and_finite(speed):
    assert CliRunner().invoke(crew, ["replay", f"--speed={speed}"]).exit_code == 2
