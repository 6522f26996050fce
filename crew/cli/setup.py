"""The `init` command."""

from typing import Annotated

from typer import Option

from crew.cli.options import AsJson
from crew.cli.output import print_json, print_line


def initialise_config(
    tailscale: Annotated[bool, Option("--tailscale", help="Also probe your own Tailscale peers.")] = False,
    force: Annotated[bool, Option("--force", help="Replace the engines in your config.")] = False,
    as_json: AsJson = False,
) -> None:
    """Discover running model servers and configure them."""
    from crew.engines import discover
    from crew.errors import CrewError
    from crew.home import get_user_config
    from crew.settings.write import has_engines, write_engines

    if has_engines() and not force:
        raise CrewError(
            f"{get_user_config()} already sets an engine.",
            "Add --force to replace it. Other settings are kept, and the old file is backed up.",
        )
    hosts = ["localhost", *(discover.list_tailscale_peers() if tailscale else ())]
    servers = discover.discover_servers(discover.list_default_endpoints(hosts))
    intern, manager = discover.propose_models(servers)
    backup = write_engines(intern, manager)
    if as_json:
        result = {"servers": servers, "intern": intern, "manager": manager}
        print_json(result | {"config": get_user_config(), "backup": backup})
        return
    for server in servers:
        models = ", ".join(map(repr, server.models)) or "no models"
        print_line(f"Found {server.endpoint}: {'it wants a key' if server.requires_key else models}")
    print_line(f"intern   {intern.model!r} at {intern.endpoint}")
    print_line(f"manager  {manager.model!r} at {manager.endpoint}")
    print_line(f"Wrote {get_user_config()}." + (f" The previous settings are in {backup}." if backup else ""))
