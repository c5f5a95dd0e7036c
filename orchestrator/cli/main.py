"""The commands and their arguments. A command's module is imported only when it runs, so `connect` starts at once."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import Any

from orchestrator import __version__
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home

Argument = tuple[tuple[str, ...], dict[str, Any]]


def _arg(*names: str, **options: Any) -> Argument:
    return names, options


def _flag(*names: str, text: str) -> Argument:
    return _arg(*names, action="store_true", help=text)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a count")
    return int(text)


def _last(default: int) -> Argument:
    return _arg("-n", "--last", type=_count, default=default, metavar="N", help=f"how many to show (default {default})")


_JSON = _flag("--json", text="print JSON")
_SERVERS = _arg("servers", nargs="*", metavar="SERVER", help="default: all")
_TIGHTEN = _arg("--profile", metavar="NAME", help="a profile that calls must pass as well as the daemon's")
_WORKSPACE = _arg("--workspace", metavar="FOLDER", help="the project to work on (default: the current folder)")
_RUNTIME = _arg("--runtime", choices=["auto", "docker", "bubblewrap"], help="default: as last time, else auto")
_ACCEPT = _flag("--accept", text="accept every change that is shown, without asking")

# name: (module, summary, example, arguments)
COMMANDS: dict[str, tuple[str, str, str, list[Argument]]] = {
    "up": (
        "daemon",
        "start the daemon and every server",
        "up --profile dev -d",
        [
            _arg("--profile", metavar="NAME", help="dev, test, prod or your own (default: as last time, else dev)"),
            _RUNTIME,
            _arg("--port", metavar="N", help="of the HTTP endpoint; 0 is any free one"),
            _WORKSPACE,
            _flag("-d", "--detach", text="go on in the background once every server is callable or has failed"),
            _JSON,
        ],
    ),
    "down": ("daemon", "stop the daemon and every sandbox", "down", []),
    "status": ("daemon", "show the daemon, its servers and what needs attention", "status --json", [_JSON]),
    "restart": ("daemon", "restart servers", "restart git", [_SERVERS, _JSON]),
    "doctor": ("doctor", "check this machine and the home", "doctor", [_RUNTIME, _JSON]),
    "connect": (
        "connect",
        "serve an MCP client on stdio, starting the daemon if need be",
        "connect --profile prod",
        [_TIGHTEN, _WORKSPACE, _flag("--search", text="offer three tools that search, describe and call the others")],
    ),
    "token": ("credentials", "print the bearer token of the HTTP endpoint", "token", [_JSON]),
    "secret": (
        "credentials",
        "set, list or remove the values behind ${secret:NAME}",
        "secret set github < token.txt",
        [_arg("action", choices=["set", "list", "remove"]), _arg("name", nargs="?", metavar="NAME"), _JSON],
    ),
    "login": (
        "credentials",
        "sign in to a remote server with OAuth",
        "login linear",
        [_arg("server", metavar="SERVER")],
    ),
    "logout": ("credentials", "delete a remote server's tokens", "logout linear", [_arg("server", metavar="SERVER")]),
    "lock": ("pins", "install servers, and pin their code and their tools' definitions", "lock", [_SERVERS, _JSON]),
    "update": (
        "pins",
        "move servers to the newest versions that their manifests allow, or to a given one",
        "update git@2026.10.19",
        [_arg("servers", nargs="*", metavar="SERVER[@VERSION]", help="default: all"), _ACCEPT, _JSON],
    ),
    "review": ("pins", "see and accept tool definitions that are withheld", "review git", [_SERVERS, _ACCEPT, _JSON]),
    "tools": ("calls", "list the tools that clients are offered", "tools --profile prod", [_TIGHTEN, _JSON]),
    "call": (
        "calls",
        "call a tool",
        """call time__get_current_time '{"timezone": "UTC"}'""",
        [
            _arg("tool", metavar="TOOL"),
            _arg("arguments", nargs="?", default="{}", metavar="JSON", help="an object, or - to read it from stdin"),
            _TIGHTEN,
            _WORKSPACE,
            _JSON,
        ],
    ),
    "sql": (
        "audit",
        "query the audit log, read-only",
        "sql 'SELECT tool, status, count(*) FROM calls GROUP BY ALL'",
        [_arg("query", metavar="SQL", help="or - to read it from stdin"), _JSON, _flag("--csv", text="print CSV")],
    ),
    "tail": (
        "audit",
        "follow calls and connections as they happen",
        "tail -n 50 --no-follow",
        [_last(10), _flag("--no-follow", text="stop after the past ones"), _JSON],
    ),
    "logs": (
        "logs",
        "show what the daemon and the servers have written",
        "logs git --wire -f",
        [
            _SERVERS,
            _last(100),
            _flag("-f", "--follow", text="go on showing new lines"),
            _flag("--wire", text="show the latest JSON-RPC messages instead, redacted"),
            _JSON,
        ],
    ),
}


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    description = "Run untrusted MCP servers in sandboxes, behind a policy, with an audit log."
    home_help = "the folder with the configuration and the log (or ORCHESTRATOR_HOME)"
    parser = argparse.ArgumentParser(prog="orchestrator", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"orchestrator {__version__}")
    parser.add_argument("--home", metavar="FOLDER", help=home_help)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, (_, summary, example, arguments) in COMMANDS.items():
        own = commands.add_parser(
            name, help=summary, description=summary, epilog=f"example: orchestrator {example}", allow_abbrev=False
        )
        if name in argv:
            own.add_argument("--home", metavar="FOLDER", default=argparse.SUPPRESS, help=home_help)
            for names, options in arguments:
                own.add_argument(*names, **options)
    return parser


def main() -> int:
    parser = _parser(sys.argv)
    options = parser.parse_args()
    if options.command is None:
        parser.print_help()
        return 2
    try:
        module = importlib.import_module(f"orchestrator.cli.{COMMANDS[options.command][0]}")
        code: int | None = getattr(module, options.command)(Home.find(options.home), options)
        sys.stdout.flush()
        return code or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        from orchestrator.cli.output import plain

        print(f"error: {plain(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
