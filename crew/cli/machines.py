"""The `worker` and `dashboard` commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from crew.cli.options import CWD, Workspace, open_workspace
from crew.cli.output import print_line


def run_worker(
    context: typer.Context,
    engines: Annotated[
        list[str] | None, Option("--engine", metavar="NAME", help="Serve this engine's calls. Repeatable.")
    ] = None,
    workspace: Annotated[
        bool, Option("--workspace", help="Read, check and write local runs' files.")
    ] = False,
    web: Annotated[bool, Option("--web", help="Serve web searches and fetches.")] = False,
    directory: Annotated[
        Path | None, Argument(metavar="DIR", help="With --workspace, load the settings from here.")
    ] = None,
) -> None:
    """Run workers on this machine for the Redis at redis.url."""
    if directory and not workspace:
        raise typer.BadParameter("DIR requires --workspace, and each engine needs its own --engine.")
    if not (engines or workspace or web):
        raise typer.BadParameter("Pass one or more of --engine NAME, --workspace and --web.")
    from crew.build import get_build_id
    from crew.cluster import embedded, launch
    from crew.sandbox import select_backend

    settings = open_workspace(context, directory or Path()).settings
    service_names = launch.resolve_service_names(settings, engines or (), workspace=workspace, web=web)
    embedded.connect_or_start(settings)
    if workspace:
        print_line(f"The sandbox of checks: {select_backend(settings.checks, install=True)}.")
    for variable in launch.list_missing_keys(settings, engines or ()):
        print_line(f"{variable} is not set here, and keys are not sent between machines.", colour="yellow")
    print_line(f"Serving {', '.join(service_names)} as version {get_build_id()}, until Ctrl-C.")
    launch.exec_module(settings, "workers.supervision.foreground", *service_names)


def run_dashboard(
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 selects a free port.")] = 5555,
    host: Annotated[str, Option(metavar="ADDRESS", help="The bind address. There is no TLS.")] = "127.0.0.1",
    workspace_context: Workspace = CWD,
) -> None:
    """Show workers and tasks in Flower. It is read-only and requires a password."""
    if not host:
        raise typer.BadParameter("--host needs an address; 0.0.0.0 means all of them.")
    from crew.cluster import embedded, launch

    settings = workspace_context.settings
    embedded.connect_or_start(settings)
    launch.exec_module(settings, "workers.dashboard", host, str(port))
