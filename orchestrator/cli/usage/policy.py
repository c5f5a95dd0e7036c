"""Trying a policy out."""

from orchestrator.cli.usage.arguments import JSON, WORKSPACE, Commands, arg, flag

_PROFILE = arg("--profile", metavar="NAME", help="the profile to judge by (default: the daemon's)")

COMMANDS: Commands = {
    "explain": (
        "policy",
        "Show the verdict on a call, and run nothing.",
        """explain shell__run_command '{"command": "git push --force"}'""",
        [
            arg("tool", nargs="?", metavar="TOOL", help="a name or a definition (default: read JSON Lines of calls)"),
            arg("arguments", nargs="?", default="{}", metavar="JSON", help="the arguments, or - to read them"),
            _PROFILE,
            WORKSPACE,
            JSON,
        ],
    ),
    "policy": (
        "policy",
        "Judge past calls under another profile, or suggest the narrowest one that covers them.",
        "policy replay --profile prod --since 7d",
        [
            arg("action", choices=("replay", "suggest"), help="what to do"),
            _PROFILE,
            arg("--since", default="7d", metavar="TIME", help="how far back to look (default 7d)"),
            flag("--write", text="save what is suggested"),
            flag("--all", text="list every replayed call, and not only those whose verdict differs"),
            WORKSPACE,
            JSON,
        ],
    ),
}
