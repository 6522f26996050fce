import shutil
import signal
import threading
from contextlib import suppress

import psutil
import pytest

from benchmarks import chaos
from tests.support.cli_harness import get_target, make_step
from tests.support.polling import wait_until


def block_calls(server, should_block=lambda call: True):
    """Delay the calls that match `should_block` by minutes, or until their client disconnects."""
    server.delay = lambda call: 300 if should_block(call) else 0


@pytest.mark.timeout(300)
def test_redis_and_worker_kills_drop_and_duplicate_no_step(programs, tmp_path):
    baseline, disrupted = chaos.run_trials(tmp_path, steps=50, kills=5, seed=2, call_seconds=0.05)
    assert len(disrupted.kills) >= 3  # on a busy machine the run may end before the last of them
    assert len(baseline.read_outputs()) == 50
    assert {name: count for name, count in chaos.count_violations(baseline, disrupted).items() if count} == {}


def test_run_survives_killed_command_and_model_server(isolated_cli):
    cli = isolated_cli
    cli.write_plan(make_step(1, "a.txt"))
    block_calls(cli.intern)
    with cli.start_crew("run") as command:
        wait_until(lambda: cli.intern.in_flight)
        command.kill()
    cli.machine.get_processes()["supervisor"].kill()
    cli.intern.stop()
    wait_until(lambda: cli.read_events("model_called"))
    released = threading.Event()
    cli.intern.delay, cli.intern.reply = 0, lambda call: released.wait(100) and cli.generate_reply(call)
    cli.intern.start()
    with cli.start_crew("run", "--resume") as command:
        wait_until(lambda: "supervisor" in cli.machine.get_processes())
        released.set()
        output = command.communicate()[0]
    assert command.returncode == 0, output
    assert cli.read_file("a.txt") == "ok\n"
    assert cli.read_state()["steps"]["1"]["attempts"] == 1
    assert len(cli.read_events("run_started")) == 1


def test_sigint_and_cancel_abort_call_and_keep_executor_reply(cli):
    cli.write_plan(make_step(1, "a.txt"))
    block_calls(cli.manager)
    for stop in (lambda command: command.send_signal(signal.SIGINT), lambda command: cli.run_crew("cancel")):
        with cli.start_crew("run", "--resume") as command:
            wait_until(lambda: cli.manager.in_flight)
            stop(command)
            output = command.communicate()[0]
        assert command.returncode == 130, output
        wait_until(lambda: cli.manager.calls[-1].is_disconnected)
        assert "cancelled" in cli.read_file(".crew/run_report.md")
        assert not cli.has_path("a.txt")
    cli.manager.delay = 0
    cli.run_crew("run", "--resume")
    assert cli.count_executor_calls() == {"a.txt": 1}
    assert "No run is under way" in cli.run_crew("cancel", exit_code=1)


def test_cancel_does_not_wait_for_a_skill_proposal(cli):
    cli.write_plan(make_step(1, "a.txt"))
    cli.config["skills"]["auto_propose"] = True
    cli.replies["a.txt"] = ["no\n", "ok\n"]
    block_calls(cli.manager, lambda call: not call.is_audit)
    with cli.start_crew("run") as command:
        wait_until(lambda: any(not call.is_audit for call in cli.manager.calls))
        cli.run_crew("cancel")
        output = command.communicate()[0]
    assert command.returncode == 0, output
    wait_until(lambda: not cli.manager.in_flight)


def test_stage_is_isolated_after_three_lost_leases(isolated_cli):
    cli, released = isolated_cli, threading.Event()
    cli.write_plan(make_step(1, "a.txt"), make_step(2, "b.txt"))
    block_calls(cli.intern)

    with cli.start_crew("run", "--keep-going") as command:
        for kill_count in range(1, 4):
            wait_until(lambda kill_count=kill_count: len(cli.intern.calls) == 2 * kill_count)
            if kill_count == 3:
                cli.run_before_reply(cli.intern, lambda _: released.wait(100))
                cli.intern.delay = 0
            cli.machine.find_process(cli.intern.port).kill()
        wait_until(lambda: len(cli.intern.calls) == 8)
        last_worker = cli.machine.find_process(cli.intern.port)
        children = [child for child in last_worker.children() if "spawn_main" in " ".join(child.cmdline())]
        assert len(children) == 2
        children[0].kill()
        with suppress(psutil.NoSuchProcess):
            wait_until(lambda: children[0].status() == psutil.STATUS_ZOMBIE)
        released.set()
        output = command.communicate()[0]
    assert sorted(cli.read_statuses().values()) == ["DONE", "FAILED"], output
    assert "three times" in output
    assert cli.machine.find_process(cli.intern.port) == last_worker


def test_receipts_resume_run_after_redis_data_loss(isolated_cli):
    cli, data = isolated_cli, isolated_cli.machine.home / "redis"
    cli.write_plan(
        make_step(1, "a.txt"), make_step(2, "b.txt", depends_on=[1]), make_step(3, "c.txt", depends_on=[2])
    )

    def corrupt_aof():
        for file in data.glob("appendonlydir/*.incr.aof"):
            file.write_bytes(b"rubbish" + file.read_bytes())

    for target, destroy_data in (("b.txt", corrupt_aof), ("c.txt", lambda: shutil.rmtree(data))):
        block_calls(cli.intern, lambda call, target=target: get_target(call) == target)
        cli.run_crew("submit-plan", "--resume")
        wait_until(lambda target=target: cli.count_executor_calls()[target])
        cli.machine.kill_all_processes()
        destroy_data()
        (cli.workspace / ".crew/run_state.json").unlink()
    cli.intern.delay = 0
    cli.run_crew("run", "--resume")
    assert cli.count_executor_calls() == {"a.txt": 1, "b.txt": 2, "c.txt": 2}
    assert (cli.machine.home / "redis.damaged").is_dir()
