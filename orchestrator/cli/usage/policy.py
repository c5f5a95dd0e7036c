"""Trying a policy out."""

from orchestrator.cli.usage.arguments import Commands

COMMANDS: Commands = {}
