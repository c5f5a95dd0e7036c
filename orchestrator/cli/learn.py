"""`add --learn`."""

import contextlib
import sys
import time
from argparse import Namespace

from orchestrator.adopt import usage
from orchestrator.cli.output import plain
from orchestrator.cli.shared import agrees, say
from orchestrator.config import loader
from orchestrator.config.editing import Edit
from orchestrator.config.home import Home
from orchestrator.control import client, lifecycle


def learn(home: Home, name: str, options: Namespace) -> int:
    began = time.time()
    lifecycle.start(home, None)
    with contextlib.suppress(KeyboardInterrupt):  # Hanging up is what ends it in the daemon.
        client.request(home, "learn", {"server": name, "duration": options.learn}, say)
    client.request(home, "flush")
    server = loader.load(home).server(name)
    listed, used = {*map(str, server.manifest.network.allow)}, usage.hosts_used(home, began)[name]
    if used <= listed:
        say(f"Learning is over. {name} connected to no new host.")
        return 0
    edit = Edit.setting(server.file, {"network": usage.network_with(server, listed | used)})
    say(f"Learning is over. {name} needs this to go on reaching the hosts that it used:")
    (say if options.json else print)(plain(edit.diff(home.root)))
    if sys.stdin.isatty() and agrees("Save it? [y/N] "):
        edit.save()
    else:
        say(f"Nothing was changed. Keep the hosts that you trust, and put them in {server.file}.")
    return 0
