"""What each command takes. Every run imports all of this, so it imports nothing else."""

from orchestrator.cli.usage import adopt, approvals, core, dashboard, history, memory, policy, tasks

COMMANDS = adopt.COMMANDS | core.COMMANDS | approvals.COMMANDS | history.COMMANDS | policy.COMMANDS | memory.COMMANDS
COMMANDS |= tasks.COMMANDS | dashboard.COMMANDS
