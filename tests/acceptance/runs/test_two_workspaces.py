import threading

from tests.support.cli_harness import CliHarness, get_target, make_step
from tests.support.polling import wait_until


def test_long_run_does_not_starve_short_run(cli):
    other_cli, release = CliHarness(cli.machine, cli.root / "other"), threading.Event()
    cli.write_plan(*(make_step(n, f"long{n}.txt") for n in range(1, 1001)))
    other_cli.write_plan(*(make_step(n, f"short{n}.txt") for n in range(1, 6)))
    cli.config["checks"] = {"parallel": 2}
    cli.intern.reply = lambda call: release.wait(100) and other_cli.generate_reply(call)
    cli.run_crew("submit-plan")
    try:
        wait_until(lambda: cli.intern.in_flight == cli.intern.slots)
        other_cli.run_crew("submit-plan")
        wait_until(lambda: len(other_cli.read_events("step_started")) == 5)
        release.set()
        wait_until(lambda: set(other_cli.read_statuses().values()) == {"DONE"})
    finally:
        release.set()
        cli.run_crew("cancel")
    order = [get_target(call) for call in cli.intern.calls]
    assert max(order.index(f"short{n}.txt") for n in range(1, 6)) < 40
    assert cli.intern.peak == cli.intern.slots
