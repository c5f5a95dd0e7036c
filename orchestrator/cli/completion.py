"""`completion`."""

from argparse import Namespace

import shtab

from orchestrator.cli.main import parser_for
from orchestrator.cli.usage import COMMANDS
from orchestrator.config.home import Home


def completion(home: Home, options: Namespace) -> None:
    parser = parser_for(list(COMMANDS), on_path=lambda action: setattr(action, "complete", shtab.FILE))
    print(shtab.complete(parser, options.shell))
