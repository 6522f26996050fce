"""The director's tools over MCP."""
