"""How a supervisor starts a service: a queue's worker, or a machine's reconciler."""

from crew.processes import build_module_command

SUPERVISOR_ID_VARIABLE = "LOCALCREW_SUPERVISOR_ID"
# Set by `crew worker`: stdin is a pipe that closes when the supervisor exits, even after SIGKILL.
PARENT_PIPE_VARIABLE = "LOCALCREW_PARENT_PIPE"


def build_service_command(service_name: str) -> list[str]:
    kind, _, node = service_name.partition(".")
    if kind == "reconciler":
        return build_module_command("workers.reconciler", node)
    return build_module_command("workers.worker", service_name)
