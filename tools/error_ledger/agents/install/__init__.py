"""Installation of the hooks, the MCP server, the skill and the recorder sub-agent into a client's settings."""
