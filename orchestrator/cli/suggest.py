"""`policy suggest`."""

from argparse import Namespace

import yaml

from orchestrator.cli.memory import workspace_of
from orchestrator.cli.output import print_json
from orchestrator.cli.shared import ask_anyway, say
from orchestrator.config import settings
from orchestrator.config.home import Home


def suggest(home: Home, options: Namespace) -> None:
    rules = ask_anyway(home, "memory_rules", {"workspace": workspace_of(options)})
    if options.json:
        print_json(rules)
    elif rules:
        parent = getattr(options, "profile", None) or settings.for_up(home, {}, None).profile
        print(
            yaml.safe_dump({"extends": parent, "rules": rules}, sort_keys=False, allow_unicode=True, width=200), end=""
        )
        say(f"Nothing was changed. Rules apply in every workspace: save those that you want in {home.profiles}.")
    else:
        say("No memory is strong and repeated enough to become a rule yet.")
