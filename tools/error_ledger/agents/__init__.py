"""Front ends for agents: the hooks, the MCP server and their installer."""
