"""A stdio MCP server that keeps a number between calls."""

import os

from mcp.server import MCPServer
from pydantic import BaseModel

server = MCPServer("counter")
amounts = [int(os.environ["START"])]


class Amount(BaseModel):
    value: int


@server.tool()
def add(amount: Amount) -> str:
    """Add to the number."""
    amounts.append(amount.value)
    return str(sum(amounts))


@server.tool()
def jam() -> str:
    """Fail."""
    raise RuntimeError("jammed")


if __name__ == "__main__":
    server.run()
