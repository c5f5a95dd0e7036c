"""Answering questions, and grants."""

from orchestrator.cli.usage.arguments import JSON, Commands, arg, flag

_ID = arg("id", metavar="ID", help="as `approvals` shows it")
_REASON = arg("--reason", default="", metavar="TEXT", help="recorded, and for a refusal told to the model")

COMMANDS: Commands = {
    "approvals": (
        "approvals",
        "show the requests that wait for your answer",
        "approvals",
        [arg("id", nargs="?", metavar="ID", help="default: all"), JSON],
    ),
    "approve": (
        "approvals",
        "allow a request, once unless you say otherwise",
        "approve a3f09c2d1 --always --for 7d",
        [
            _ID,
            flag("--session", text="and the like, for the rest of that client's session"),
            flag("--always", text="and the like, until the grant expires"),
            arg("--for", dest="lasting", metavar="TIME", help="how long --always lasts (default: the profile's, 30d)"),
            flag("--safer", text="do not run it; tell the model to take the safer way"),
            _REASON,
            JSON,
        ],
    ),
    "deny": ("approvals", "refuse a request", "deny a3f09c2d1 --reason 'keep my notes'", [_ID, _REASON, JSON]),
    "grants": (
        "approvals",
        "list or revoke standing approvals",
        "grants revoke g7be41a90",
        [
            arg("action", nargs="?", choices=["list", "revoke"], default="list"),
            arg("id", nargs="?", metavar="ID"),
            JSON,
        ],
    ),
}
