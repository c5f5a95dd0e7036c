"""`policy suggest`."""

import contextlib
from argparse import Namespace

from orchestrator.adopt import usage
from orchestrator.cli.memory import workspace_of
from orchestrator.cli.output import plain, print_json
from orchestrator.cli.shared import ask_anyway, say
from orchestrator.config import loader
from orchestrator.config.editing import Edit
from orchestrator.config.home import Home
from orchestrator.control import client

NAME = "suggested"


def suggest(home: Home, options: Namespace, since: float) -> None:
    config = loader.load(home)
    parent = config.profile(options.profile or "prod").name
    rules = ask_anyway(home, "memory_rules", {"workspace": workspace_of(options)})
    with contextlib.suppress(client.NotRunning):
        client.request(home, "flush")
    usages = {name: one for name, one in sorted(usage.used(home, since).items()) if name in config.servers}
    edits = [usage.narrowed(config.servers[name], one) for name, one in usages.items()]
    if usages or rules:
        text = usage.profile(usages, "prod" if parent == NAME else parent, rules)
        edits.append(Edit.replacing(home.profiles / f"{NAME}.yaml", text))
    edits = [edit for edit in edits if edit.after != edit.before]
    if options.json:
        files = [{"file": str(edit.file), "diff": edit.diff(home.root), "text": edit.after} for edit in edits]
        print_json({"profile": NAME, "rules": rules, "files": files})
    else:
        print(plain("".join(edit.diff(home.root) for edit in edits).replace("\r\n", "\n")), end="")
    if not edits:
        say("Nothing to suggest: the log shows no use that the configuration does not already match.")
    elif not options.write:
        say("Nothing was changed. --write saves this; the changes to manifests then hold in every profile.")
    else:
        for edit in edits:
            edit.save()
        say(f"Saved. Try it with `orchestrator policy replay --profile {NAME}`, then `up --profile {NAME}`.")
