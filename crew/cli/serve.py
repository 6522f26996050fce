"""The `serve` and `mcp` commands."""

import json
from typing import Annotated

import typer
from typer import Option

from crew.cli.options import CWD, AgentChecks, AgentTargets, AsJson, NoAudit, Workspace, split_names
from crew.cli.output import print_line, print_warning


def serve_http(
    workspace_context: Workspace = CWD,
    host: Annotated[str, Option(metavar="ADDRESS", help="The bind address.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 selects a free port.")] = 8787,
    allow_host: Annotated[list[str] | None, Option(metavar="NAME", help="Also accept this Host.")] = None,
    tools: Annotated[str, Option(metavar="A,B", help="The agent's tools.")] = "fs",
    check: AgentChecks = None,
    target: AgentTargets = None,
    no_audit: NoAudit = False,
    as_json: AsJson = False,
) -> None:
    """Serve runs, the fleet and the agent over HTTP. Requests need a token."""
    from ipaddress import ip_address

    from crew.runs.agent import Goal
    from crew.runs.request import RunRequest
    from crew.serve.context import ServerContext
    from crew.serve.server import create_listener, create_server, get_url, validate_agent
    from crew.serve.token import ensure_token, get_token_path

    goal = Goal("", tuple(check or ()), split_names(tools), tuple(target or ()))
    workspace, request = workspace_context.workspace, RunRequest(audit=not no_audit)
    server_context = ServerContext(workspace, workspace_context.config, print_warning, goal, request)
    validate_agent(server_context)
    server = create_server(server_context, ensure_token(), [host, *(allow_host or ())])
    with create_listener(host, port) as listener:
        url = get_url(listener)
        if not ip_address(listener.getsockname()[0]).is_loopback:
            warning = "Other machines can reach this address, and nothing is encrypted."
            print_warning(f"{warning} Use a VPN or TLS proxy.")
        if as_json:
            typer.echo(json.dumps({"url": url, "token_file": str(get_token_path())}))
        else:
            print_line(f"Serving {workspace} at {url} until Ctrl-C.")
            print_line(f"  the API's page  {url}/docs (any name, and the token as the password)")
            print_line(f"  the fleet       {url}/fleet/v1\n  the agent       {url}/v1")
            print_line(f"  the token       in {get_token_path()}")
        server.run([listener])


def serve_mcp(context: typer.Context) -> None:
    """Serve the director's tools over MCP on stdio."""
    from crew.mcp.server import build_server

    build_server(context.obj).run("stdio")
