"""The dashboard."""

from orchestrator.cli.usage.arguments import Commands

COMMANDS: Commands = {}
