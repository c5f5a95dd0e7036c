"""Run untrusted MCP servers in hardened sandboxes, behind a policy, with an audit log in DuckDB."""

__version__ = "0.1.0"
