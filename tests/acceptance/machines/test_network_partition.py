"""Redis, the workspace worker and two model workers, each in its own network namespace."""

import threading

from tests.support.cli_harness import get_target, make_step
from tests.support.polling import wait_until
from tests.support.scripted_server import format_files
from tests.support.services import wait_for_workers

HIDE_WORKSPACE_SCRIPT = 'mount -t tmpfs none "$0" && exec "$@"'


def test_run_survives_network_partition(isolated_cli, services, add_namespace):
    cli = isolated_cli
    redis_host, workspace_host, flaky, stable = (add_namespace() for _ in range(4))
    urls = {
        machine: {"CREW_REDIS_URL": f"redis://:made-up@{machine.create_link(redis_host, number)}"}
        for number, machine in enumerate((workspace_host, flaky, stable), 1)
    }
    flaky.move_server(cli.intern, 11434)
    stable.move_server(cli.manager, 8000)
    cli.config["intern"] |= {"endpoint": cli.intern.get_endpoint(), "slots": 2}
    cli.config["manager"] |= {
        "endpoint": cli.manager.get_endpoint("openai"),
        "slots": 2,
        "roles": ["intern", "manager"],
    }
    cli.env |= urls[workspace_host] | {"CREW_REDIS_NODE": "home"}
    early_ids, late_ids = range(1, 7), range(8, 16)
    cli.write_plan(
        *(make_step(n, f"{n}.txt") for n in early_ids),
        make_step(7, "middle.txt", executor="manager", depends_on=list(early_ids)),
        *(make_step(n, f"{n}.txt", depends_on=[7]) for n in late_ids),
    )
    link_down, link_restored, flaky_reconnected = threading.Event(), threading.Event(), threading.Event()

    def reply_on_flaky_host(call):
        if link_restored.is_set():
            flaky_reconnected.set()
            return cli.generate_reply(call)
        link_down.wait(90)
        return format_files({get_target(call): "ok, but too late\n"})

    def reply_on_stable_host(call):
        if get_target(call) == "middle.txt":
            link_restored.wait(90)
        else:
            (flaky_reconnected if link_restored.is_set() else link_down).wait(90)
        return cli.generate_reply(call)

    cli.intern.reply, cli.manager.reply = reply_on_flaky_host, reply_on_stable_host

    def start_model_worker(machine, engine):
        prefix = ("ip", "netns", "exec", machine.name, "sh", "-c", HIDE_WORKSPACE_SCRIPT, cli.workspace)
        return services.start_crew(
            engine, cli, "worker", "--engine", engine, env=urls[machine], prefix=prefix
        )

    with redis_host.enter_namespace():
        redis = services.start_redis("requirepass made-up")
    flaky_worker, _ = start_model_worker(flaky, "intern"), start_model_worker(stable, "manager")
    with workspace_host.enter_namespace():
        services.start_crew("workspace", cli, "worker", "--workspace")
        queues = ("gpu.localhost-11434", "gpu.localhost-8000", "workspace.home", "reconciler.home")
        wait_for_workers(urls[workspace_host]["CREW_REDIS_URL"], *queues)
        run = services.start_crew("run", cli, "run", "--workspace", cli.workspace)

    wait_until(lambda: cli.intern.in_flight)
    redis_host.run_ip("link", "set", "link2", "down")
    link_down.set()
    wait_until(lambda: cli.count_executor_calls()["middle.txt"])
    flaky_worker.wait_for_output("Redis does not answer")
    redis_host.run_ip("link", "set", "link2", "up")
    flaky_worker.wait_for_output("Redis answers again")
    link_restored.set()

    assert run.process.wait(90) == 0, run.output
    assert flaky_reconnected.is_set()
    assert list(cli.read_statuses().values()) == ["DONE"] * 15
    assert {file.read_text() for file in cli.workspace.glob("*.txt")} == {"ok\n"}
    interrupted = {get_target(call) for call in cli.intern.calls} & {f"{n}.txt" for n in early_ids}
    assert {target for target, calls in cli.count_executor_calls().items() if calls > 1} == interrupted
    assert "is restarted" not in flaky_worker.output and "Traceback" not in flaky_worker.output
    assert redis.process.poll() is None
