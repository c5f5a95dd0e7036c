"""`add --learn`."""

import contextlib
import sys
import time
from argparse import Namespace

from orchestrator.adopt import usage
from orchestrator.cli.output import plain
from orchestrator.cli.shared import agrees, say
from orchestrator.config import bindings, loader, settings
from orchestrator.config.editing import Edit
from orchestrator.config.home import Home
from orchestrator.config.network import Destination, find
from orchestrator.config.server import Server
from orchestrator.control import client, lifecycle
from orchestrator.gateway import learning


def check(home: Home, server: Server, options: Namespace) -> None:
    """Raises UserError, before anything is added, if learning would be refused."""
    learning.seconds(options.learn)
    learning.check(server, loader.load(home), settings.for_automatic_start(home).profile, bindings.read(home))


def learn(home: Home, name: str, options: Namespace) -> int:
    began = time.time()
    lifecycle.start(home, None)
    with contextlib.suppress(KeyboardInterrupt):  # Hanging up is what ends it in the daemon.
        client.request(home, "learn", {"server": name, "duration": options.learn}, say)
    client.request(home, "flush")
    server = loader.load(home).server(name)
    listed, used = server.manifest.network.allow, map(Destination.parse, usage.hosts_used(home, began)[name])
    new = sorted(str(entry) for entry in used if not find(listed, entry.host, entry.port))
    if not new:
        say(f"Learning is over. {name} connected to no new host.")
        return 0
    edit = Edit.setting(server.file, {"network": {"allow": [*(entry.written() for entry in listed), *new]}})
    say(f"Learning is over. {name} needs this to go on reaching the hosts that it used:")
    (say if options.json else print)(plain(edit.diff(home.root)))
    if sys.stdin.isatty() and agrees("Save it? [y/N] "):
        edit.save()
    else:
        say(f"Nothing was changed. Keep the hosts that you trust, and put them in {server.file}.")
    return 0
