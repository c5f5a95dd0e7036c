"""One MCP endpoint in front of every server: client transports, upstreams, the catalog and the call pipeline."""
