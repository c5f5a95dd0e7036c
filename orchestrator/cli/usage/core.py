"""Running servers, calling them and reading the log."""

from orchestrator.cli.usage.arguments import JSON, SERVERS, TIGHTEN, WORKSPACE, Commands, arg, flag, last

_RUNTIME = arg("--runtime", choices=["auto", "docker", "bubblewrap"], help="default: as last time, else auto")
_ACCEPT = flag("--accept", text="accept every change that is shown, without asking")

COMMANDS: Commands = {
    "up": (
        "daemon",
        "start the daemon and every server",
        "up --profile dev -d",
        [
            arg("--profile", metavar="NAME", help="dev, test, prod or your own (default: as last time, else dev)"),
            _RUNTIME,
            arg("--port", metavar="N", help="of the HTTP endpoint; 0 is any free one"),
            WORKSPACE,
            flag("-d", "--detach", text="go on in the background once every server is callable or has failed"),
            JSON,
        ],
    ),
    "down": ("daemon", "stop the daemon and every sandbox", "down", []),
    "status": ("daemon", "show the daemon, its servers and what needs attention", "status --json", [JSON]),
    "restart": ("daemon", "restart servers", "restart git", [SERVERS, JSON]),
    "doctor": ("doctor", "check this machine and the home", "doctor", [_RUNTIME, JSON]),
    "connect": (
        "connect",
        "serve an MCP client on stdio, starting the daemon if need be",
        "connect --profile prod",
        [
            TIGHTEN,
            WORKSPACE,
            flag("--search", text="offer three tools that search, describe and call the others"),
            flag("--read-only", text="every write asks first"),
        ],
    ),
    "schema": (
        "schema",
        "print a file's JSON Schema, for completion in an editor",
        "schema manifest > manifest.schema.json",
        [arg("kind", choices=["manifest", "profile", "network"])],
    ),
    "token": ("credentials", "print the bearer token of the HTTP endpoint", "token", [JSON]),
    "secret": (
        "credentials",
        "set, bind, list or remove the values behind ${secret:NAME}",
        "secret set github --host api.github.com < token.txt",
        [
            arg("action", choices=["set", "bind", "list", "remove"]),
            arg("name", nargs="?", metavar="NAME"),
            arg(
                "--host",
                action="append",
                metavar="HOST[:PORT]",
                help="keep it out of sandboxes, and send it only there; repeatable",
            ),
            JSON,
        ],
    ),
    "login": (
        "credentials",
        "sign in to a remote server with OAuth",
        "login linear",
        [arg("server", metavar="SERVER")],
    ),
    "logout": ("credentials", "delete a remote server's tokens", "logout linear", [arg("server", metavar="SERVER")]),
    "lock": ("pins", "install servers, and pin their code and their tools' definitions", "lock", [SERVERS, JSON]),
    "update": (
        "pins",
        "move servers to the newest versions that their manifests allow, or to a given one",
        "update git@2026.10.19",
        [arg("servers", nargs="*", metavar="SERVER[@VERSION]", help="default: all"), _ACCEPT, JSON],
    ),
    "review": (
        "pins",
        "see and accept tool definitions and memories that are withheld",
        "review git",
        [SERVERS, WORKSPACE, _ACCEPT, JSON],
    ),
    "tools": ("calls", "list the tools that clients are offered", "tools --profile prod", [TIGHTEN, JSON]),
    "call": (
        "calls",
        "call a tool",
        """call time__get_current_time '{"timezone": "UTC"}'""",
        [
            arg("tool", metavar="TOOL"),
            arg("arguments", nargs="?", default="{}", metavar="JSON", help="an object, or - to read it from stdin"),
            TIGHTEN,
            WORKSPACE,
            JSON,
        ],
    ),
    "sql": (
        "audit",
        "query the audit log, read-only",
        "sql 'SELECT tool, status, count(*) FROM calls GROUP BY ALL'",
        [arg("query", metavar="SQL", help="or - to read it from stdin"), JSON, flag("--csv", text="print CSV")],
    ),
    "tail": (
        "audit",
        "follow calls and connections as they happen",
        "tail -n 50 --no-follow",
        [last(10), flag("--no-follow", text="stop after the past ones"), JSON],
    ),
    "logs": (
        "logs",
        "show what the daemon and the servers have written",
        "logs git --wire -f",
        [
            SERVERS,
            last(100),
            flag("-f", "--follow", text="go on showing new lines"),
            flag("--wire", text="show the latest JSON-RPC messages instead, redacted"),
            JSON,
        ],
    ),
}
