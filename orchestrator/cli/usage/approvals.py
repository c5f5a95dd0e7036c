"""Answering questions, and grants."""

from orchestrator.cli.usage.arguments import Commands

COMMANDS: Commands = {}
