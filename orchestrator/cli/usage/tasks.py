"""Tasks, which have sandboxes of their own."""

from orchestrator.cli.usage.arguments import Commands

COMMANDS: Commands = {}
