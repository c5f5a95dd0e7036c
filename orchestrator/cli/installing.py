"""`install`."""

import sys
from argparse import Namespace
from pathlib import Path

from orchestrator.adopt import clients, installing
from orchestrator.adopt.draft import expand_home
from orchestrator.cli.output import one_line, print_json
from orchestrator.cli.shared import agrees, say
from orchestrator.config import loader, workspace
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home


def install(home: Home, options: Namespace) -> None:
    client, flags = clients.known()[options.client], _flags(home, options)
    path = Path(expand_home(options.file)) if options.file else client.file
    if path is None:
        if options.undo:
            raise UserError(f"{client.title} keeps its own settings. Delete the server {installing.NAME} there.")
        say(f"{client.title} keeps its own settings. Import this JSON there, and switch the originals off:")
        entry = installing.entry(home, client, [word for pair in flags.items() for word in pair])
        print_json({client.section: {installing.NAME: entry}})
        return
    installation = installing.Installation(home, client, path)
    if options.undo:
        back = [place[-1] for place in installation.undo()]
        if options.json:
            print_json({"file": str(path), "restored": back})
        say(f"{path} is rid of the orchestrator" + (f", and has {', '.join(back)} again." if back else "."))
        return
    installation.connect(flags)
    removed, kept = _remove_originals(installation, options)
    backup = installation.save()
    if options.json:
        print_json({"file": str(path), "backup": backup and str(backup), "removed": removed, "kept": kept})
    say(f"{path} now starts the orchestrator. Restart {client.title}.")
    if removed:
        say(f"Removed the originals: {', '.join(removed)}.")
    for name, reason in kept.items():
        say(one_line(f"{name} still runs outside a sandbox too: {reason}."))
    if backup:
        say(f"The file as it was is {backup}. To go back, run this again with --undo.")


def _flags(home: Home, options: Namespace) -> dict[str, str]:
    flags = {"--profile": loader.load(home).profile(options.profile).name} if options.profile else {}
    return flags | ({"--workspace": str(workspace.explicit(options.workspace))} if options.workspace else {})


def _remove_originals(installation: installing.Installation, options: Namespace) -> tuple[list[str], dict[str, str]]:
    originals = installation.originals()
    ready = [place for place, reason in originals.items() if reason is None]
    names = [place[-1] for place in ready]
    question = one_line(f"Remove the unsandboxed originals of {', '.join(names)}? [y/N] ")
    if options.remove_originals or (ready and sys.stdin.isatty() and not options.json and agrees(question)):
        for place in ready:
            installation.remove(place)
        return names, {place[-1]: reason for place, reason in originals.items() if reason}
    return [], {place[-1]: reason or "pass --remove-originals to take it out" for place, reason in originals.items()}
