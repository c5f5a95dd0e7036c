"""The MCP clients that are known, and where each keeps the configuration that holds in every project."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs


@dataclass(frozen=True)
class Client:
    title: str
    file: Path | None
    """None for one that keeps its settings to itself."""
    section: str = "mcpServers"
    is_typed: bool = False
    """Its entries say `type: stdio`."""
    has_workspace: bool = True
    """It starts servers in a project, or tells them of one."""


def known() -> dict[str, Client]:
    def folder(variable: str, default: Path) -> Path:
        return Path(os.environ.get(variable) or default)

    home, applications = Path.home(), platformdirs.user_config_path()
    return {
        "claude-desktop": Client(
            "Claude Desktop", applications / "Claude" / "claude_desktop_config.json", has_workspace=False
        ),
        "claude-code": Client("Claude Code", folder("CLAUDE_CONFIG_DIR", home) / ".claude.json", is_typed=True),
        "cursor": Client("Cursor", home / ".cursor" / "mcp.json"),
        "vscode": Client("VS Code", applications / "Code" / "User" / "mcp.json", "servers", is_typed=True),
        "codex": Client("Codex", folder("CODEX_HOME", home / ".codex") / "config.toml", "mcp_servers"),
        "gemini": Client("Gemini CLI", home / ".gemini" / "settings.json"),
        "cherry-studio": Client("Cherry Studio", None),
    }


def found() -> list[Path]:
    """Never a file of the current folder, which may be a stranger's repository."""
    return [client.file for client in known().values() if client.file and client.file.is_file()]
