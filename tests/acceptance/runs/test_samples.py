import threading

from tests.support.cli_harness import make_step
from tests.support.polling import wait_until
from tests.support.scripted_server import ErrorReply, format_files


def script_samples(cli, *answers):
    """Script three samples, identified by temperature, that are answered once all are in flight."""
    cli.config["run"] |= {"samples": 3, "max_step_retries": 1}
    cli.write_plan(make_step(1, "a.txt"))
    barrier = threading.Barrier(3, timeout=30)

    def reply(call):
        barrier.wait()
        answer = answers[[0.1, 0.7, 0.9].index(call.body["options"]["temperature"])]
        answer = answer() if callable(answer) else answer
        return format_files({"a.txt": answer}) if isinstance(answer, str) else answer

    cli.intern.reply = reply


def read_executor_calls(cli):
    return [call for call in cli.read_events("model_called") if call["role"] == "executor"]


def test_distinct_samples_are_validated_before_new_call(cli):
    script_samples(cli, "no\n", "no\n", "ok\n")
    cli.run_crew("run")
    assert cli.read_file("a.txt") == "ok\n"
    assert cli.read_state()["steps"]["1"]["attempts"] == 2
    assert len(cli.intern.calls) == 3
    assert sorted(call["slot"] for call in read_executor_calls(cli)) == [0, 1, 2]


def test_samples_and_failed_calls_consume_no_retry(cli):
    script_samples(cli, "no\n", "never\n", "nor this\n")
    cli.run_crew("run", exit_code=1)
    assert len(cli.intern.calls) == len(read_executor_calls(cli)) == 6
    script_samples(cli, ErrorReply(500), "ok\n", ErrorReply(500))
    cli.run_crew("run")
    assert len(cli.intern.calls) == 9
    assert sum(bool(call["fault"]) for call in read_executor_calls(cli)) == 2


def test_samples_do_not_exceed_slots(cli):
    cli.config["run"]["samples"] = 16
    cli.write_plan(*(make_step(n, f"{n}.txt") for n in range(1, 9)))
    cli.intern.delay = 0.1
    cli.run_crew("run")
    assert cli.intern.peak <= cli.intern.slots
    assert len(read_executor_calls(cli)) == len(cli.intern.calls)


def test_finished_sample_survives_worker_kill(isolated_cli):
    cli, killed = isolated_cli, threading.Event()

    def block_until_killed():
        killed.wait(60)
        return "no\n"

    script_samples(cli, block_until_killed, "ok\n", block_until_killed)
    with cli.start_crew("run") as run:
        wait_until(lambda: cli.has_path(".crew/run_log.jsonl") and read_executor_calls(cli))
        cli.machine.find_process(cli.intern.port).kill()
        killed.set()
        output = run.communicate()[0]
    assert run.returncode == 0, output
    assert cli.read_file("a.txt") == "ok\n" and len(cli.intern.calls) == 3
