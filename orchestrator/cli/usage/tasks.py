"""Tasks, which have sandboxes of their own."""

from orchestrator.cli.usage.arguments import JSON, Commands, arg, flag

COMMANDS: Commands = {
    "task": (
        "tasks",
        "list the running tasks, with their calls and tokens, or end some",
        "task end 3fa91c07be42",
        [
            arg("action", choices=["list", "end"]),
            arg("ids", nargs="*", metavar="ID", help="end: from `task list`"),
            flag("--all", text="end: every task"),
            JSON,
        ],
    ),
}
