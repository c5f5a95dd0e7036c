# The time in any zone. It needs no file and no network.
source: uvx://mcp-server-time
