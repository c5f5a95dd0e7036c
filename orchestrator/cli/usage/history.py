"""Undoing calls."""

from orchestrator.cli.usage.arguments import JSON, Commands, arg, flag

COMMANDS: Commands = {
    "undo": (
        "history",
        "put back the files that a call changed",
        "undo 3fa91c07be-42",
        [
            arg("call_id", metavar="CALL_ID", help="from `calls` or `file_changes`, or that of an earlier undo"),
            flag("-y", "--yes", text="also undo, without asking, the changes that may be yours"),
            flag("--dry-run", text="only show what would be done"),
            JSON,
        ],
    ),
}
