"""`add` and `remove`."""

import contextlib
import importlib
import json
import signal
import sys
from argparse import Namespace
from typing import Any

from orchestrator.adopt import adding, importing, sealing
from orchestrator.cli.credentials import value_of
from orchestrator.cli.output import print_json, print_rows
from orchestrator.cli.shared import agrees, ask_anyway, say
from orchestrator.config import loader, lock, secrets
from orchestrator.config.document import nearest
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home

Row = dict[str, Any]


def add(home: Home, options: Namespace) -> Any:
    wishes = adding.Wishes(options.mount, options.allow, options.env, options.secret, options.passed_on)
    name, text, given = adding.manifest(options.source, options.name, wishes)
    if present := importing.manifest_files(home).get(name.lower()):
        raise UserError(
            f"{present} exists. Choose another name with --name, or run `orchestrator remove {present.stem}`."
        )
    server, stored = sealing.checked(name, text, home), secrets.read(home)
    learn = importlib.import_module("orchestrator.cli.learn") if options.learn else None
    if learn:
        learn.check(home, server, options)
    if taken := [key for key, value in given.items() if stored.get(key, value) != value]:
        raise UserError(f"The secret {taken[0]} has another value. Run `orchestrator secret remove {taken[0]}` first.")
    for key in sorted(server.secret_names - stored.keys() - given.keys()):
        if sys.stdin.isatty() and not options.json and agrees(f"{name} needs the secret {key}. Enter it now? [y/N] "):
            given[key] = value_of(key)
    missing = sorted(server.secret_names - stored.keys() - given.keys())
    home.create()
    is_first = not any(home.state.glob(f"sandbox/homes/{name.replace('_', '-').replace('.', '-')}*"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it is undone, as after Ctrl-C.
    with contextlib.ExitStack() as undo:
        for key in given.keys() - stored.keys():
            secrets.change(home, key, given[key])
            undo.callback(secrets.change, home, key, None)
        file = importing.create(home, name, text)
        undo.callback(_abandon, home, name, str(server.manifest.source), is_first)
        undo.callback(file.unlink)
        todo = [f"orchestrator secret set {key}" for key in missing] + [f"orchestrator lock {name}"]
        row = {"server": name, "manifest": str(file), "version": None, "tools": [], "todo": todo}
        row |= {} if missing else _locked(home, name)
        undo.pop_all()
    _show(row, options)
    if learn and row["version"]:
        return learn.learn(home, name, options)
    return None


def remove(home: Home, options: Namespace) -> None:
    name = options.server
    files = [file for file in loader.files(home.servers) if file.stem == name]
    if not files and name not in lock.read(home.lock):
        raise UserError(
            f"There is no server {name!r}; {nearest(name, (file.stem for file in loader.files(home.servers)))}"
        )
    server = loader.load(home).servers.get(name)
    contents = {file: file.read_text(encoding="utf-8", errors="surrogateescape") for file in files}
    for file in files:
        file.unlink()
    try:
        source = server and str(server.manifest.source)
        done = ask_anyway(home, "clean_up", {"server": name, "source": source, "purge": options.purge})
    except UserError:
        for file, content in contents.items():
            file.write_text(content, encoding="utf-8", errors="surrogateescape")
        raise
    importing.save_origins(home, [origin for origin in importing.origins(home) if origin.server != name])
    in_use = {key for other in loader.load(home).servers.values() for key in other.secret_names}
    unused = sorted((server.secret_names - in_use) & secrets.names(home).keys()) if server else []
    if options.json:
        print_json({"server": name, **done, "unused_secrets": unused})
        return
    print(
        f"Removed {name}: its manifest, lock entry and logs, and {done['packages']} package(s) that nothing else uses."
    )
    if done["kept"]:
        say(f"What it had stored in its private home is now in {done['kept']}. Delete that when you no longer want it.")
    elif done["homes"]:
        say("Its private home is deleted." if options.purge else "Its private home was empty.")
    for key in unused:
        say(f"No other server uses the secret {key}. To delete it: orchestrator secret remove {key}")


def _locked(home: Home, name: str) -> Row:
    [locked] = ask_anyway(home, "lock", {"servers": [name], "afresh": False})
    if f"orchestrator login {name}" in (locked["problem"] or ""):
        return {"todo": [f"orchestrator login {name}"]}
    if locked["problem"]:
        raise UserError(f"{locked['problem']}\nNothing was added.")
    tools = [tool for tool in json.loads(ask_anyway(home, "tools", {"profile": None})) if tool["server"] == name]
    if len(tools) + len(locked["withheld"]) < locked["tools"]:
        say(f"Of its {locked['tools']} tools, the profile and `tools` in its manifest offer {len(tools)}.")
    shown = [{key: tool[key] for key in ("name", "risk", "description")} for tool in tools]
    return {
        "version": locked["version"],
        "tools": shown,
        "todo": [f"orchestrator review {name}"] * bool(locked["withheld"]),
    }


def _abandon(home: Home, name: str, source: str, is_first: bool) -> None:
    """A private home is deleted only if no earlier server of this name can have left it."""
    with contextlib.suppress(UserError):  # The first error is the one to tell.
        ask_anyway(home, "clean_up", {"server": name, "source": source, "purge": is_first})


def _show(row: Row, options: Namespace) -> None:
    if options.json:
        print_json(row)
        return
    if row["tools"]:
        tools = [(tool["name"], tool["risk"], tool["description"].strip().partition("\n")[0]) for tool in row["tools"]]
        print_rows(["tool", "risk", "description"], tools, "table")
    state = f"locked at {row['version']}" if row["version"] else "which cannot start yet"
    say(f"Added {row['server']}, {state}. Its manifest is {row['manifest']}.")
    for command in row["todo"]:
        say(f"Next, run: {command}")
