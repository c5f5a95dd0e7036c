"""`dashboard`."""

import webbrowser
from argparse import Namespace

from orchestrator.cli.output import print_json
from orchestrator.cli.shared import say
from orchestrator.config.home import Home
from orchestrator.control import client


def dashboard(home: Home, options: Namespace) -> None:
    link = client.request(home, "dashboard", {"with_file": not options.no_open})
    file = link.pop("file")
    if options.json:
        print_json(link)
    else:
        print(link["url"])
        say(f"This link works once, for {link['expires_in']} seconds. Whoever opens it can approve calls.")
    # Every user can read a process's arguments, so the browser is given a private file that leads to the link.
    if file and not webbrowser.open(file):
        say("No browser was found. Open the link yourself.")
