"""The dashboard."""

from orchestrator.cli.usage.arguments import JSON, Commands, flag

COMMANDS: Commands = {
    "dashboard": (
        "dashboard",
        "open a page with calls, approvals, servers, charts, memories and SQL",
        "dashboard",
        [flag("--no-open", text="only print the link"), JSON],
    ),
}
