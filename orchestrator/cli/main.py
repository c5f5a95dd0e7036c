"""The entry point. A command's module is imported only when it runs, so `connect` starts at once."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from orchestrator import __version__
from orchestrator.cli.usage import COMMANDS
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home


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
