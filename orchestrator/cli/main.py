"""The entry point. A command's module is imported only when it runs, so `connect` starts at once."""

import argparse
import importlib
import keyword
import os
import sys
from collections.abc import Callable, Sequence

from orchestrator import __version__
from orchestrator.cli.usage import COMMANDS
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home


def parser_for(
    argv: Sequence[str], on_path: Callable[[argparse.Action], object] = id, only: Sequence[str] = ()
) -> argparse.ArgumentParser:
    """Only the commands in `argv` get their arguments. `on_path` is given each argument that names a file."""
    description = "Run untrusted MCP servers in sandboxes, behind a policy, with an audit log."
    home_help = "the folder with the configuration and the log (or ORCHESTRATOR_HOME)"
    epilog = "To start: `import` or `add` servers, `install` a client, then `up -d`. COMMAND --help shows an example."
    parser = argparse.ArgumentParser(prog="orchestrator", description=description, epilog=epilog, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"orchestrator {__version__}")
    on_path(parser.add_argument("--home", metavar="FOLDER", help=home_help))
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name in only or COMMANDS:
        _, summary, example, arguments = COMMANDS[name]
        own = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=f"example:\n  orchestrator {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if name in argv:
            on_path(own.add_argument("--home", metavar="FOLDER", default=argparse.SUPPRESS, help=home_help))
            for names, options in arguments:
                action = own.add_argument(*names, **options)
                if str(action.metavar).startswith(("FILE", "FOLDER", "PATH")):
                    on_path(action)
    return parser


def _wanted(argv: Sequence[str]) -> list[str]:
    """The command that is being run, if that is plain. Making every command's parser slows `connect`."""
    rest = argv[2:] if argv[:1] == ["--home"] else argv
    return [rest[0]] if rest and rest[0] in COMMANDS else []


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = parser_for(argv, only=_wanted(argv))
    options, unknown = parser.parse_known_args(argv)
    if hasattr(options, "passed_on") and "--" in argv:
        # argparse gives up on a list of operands that follows options, and drops a second --.
        options = parser.parse_args(argv[: argv.index("--")])
        options.passed_on += argv[argv.index("--") + 1 :]
    elif unknown and options.command == "secret":
        parser.error("a secret's value is never an argument; type it at the prompt or pipe it in")
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if options.command is None:
        parser.print_help()
        parser.exit(2)
    return options


def main() -> int:
    options = parse(sys.argv[1:])
    function = options.command + "_" * keyword.iskeyword(options.command)
    try:
        module = importlib.import_module(f"orchestrator.cli.{COMMANDS[options.command][0]}")
        code: int | None = getattr(module, function)(Home.find(options.home), options)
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
