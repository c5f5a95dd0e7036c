"""`token`, `secret`, `login` and `logout`."""

import contextlib
import getpass
import sys
import webbrowser
from argparse import Namespace
from typing import Any

from orchestrator.cli.output import print_json
from orchestrator.cli.shared import ask_anyway, say
from orchestrator.config import secrets
from orchestrator.config import token as tokens
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.control import client

MAX_SECRET = 64 << 10
MAX_BOUND_SECRET = 8 << 10
"""It goes in a header, and common servers take none longer."""


def token(home: Home, options: Namespace) -> None:
    print_json({"token": tokens.get(home)}) if options.json else print(tokens.get(home))


def secret(home: Home, options: Namespace) -> None:
    if options.action == "list":
        _list(home, options)
        return
    if not secrets.NAME.fullmatch(options.name or ""):
        raise UserError(f"Name the secret in letters and digits, with - _ or . between: secret {options.action} NAME")
    home.create()
    if options.action == "remove":
        if options.host:
            raise UserError("`secret remove` takes no --host. To change a secret's hosts, use `secret bind`.")
        secrets.change(home, options.name, None)
    else:
        _set(home, options)
    with contextlib.suppress(client.NotRunning):
        client.request(home, "reload")
    places = {"keyring": "set, in the system's keyring", "file": f"set, in {home.secrets}, which only you can read"}
    say(f"{options.name} is {places.get(secrets.names(home).get(options.name, ''), 'removed')}.")
    if hosts := secrets.hosts(home).get(options.name):
        say(f"It is sent only to {', '.join(hosts)}. Sandboxes get a placeholder.")


def _list(home: Home, options: Namespace) -> None:
    names, hosts = secrets.names(home), secrets.hosts(home)
    if options.json:
        print_json([{"name": name, "store": store, "hosts": hosts.get(name, [])} for name, store in names.items()])
    else:
        sys.stdout.writelines(f"{name}  {', '.join(hosts.get(name, ()))}".rstrip() + "\n" for name in names)


def _set(home: Home, options: Namespace) -> None:
    from orchestrator.audit.patterns import is_weak
    from orchestrator.config import bindings

    name, hosts = options.name, [str(each) for each in bindings.parse(options.host or ())]
    if options.action == "set":
        value = value_of(name)
    elif not hosts:
        raise UserError(f"Name the hosts: orchestrator secret bind {name} --host api.example.com")
    elif not (value := str(secrets.read(home).get(name, ""))):
        raise UserError(
            f"There is no secret {name!r}, or the keyring is locked. `orchestrator secret list` shows them."
        )
    if hosts or name in secrets.hosts(home):
        if not (value.isascii() and value.isprintable()) or value != value.strip() or len(value) > MAX_BOUND_SECRET:
            raise UserError(
                f"A bound secret goes in a header, so it is one line of ASCII, of at most {MAX_BOUND_SECRET:,} "
                "characters, with no space around it. Check the value."
            )
        if is_weak(value):
            raise UserError("That value is too short to tell from other text in a response. Bind a longer one.")
    secrets.change(home, name, value, hosts)


def login(home: Home, options: Namespace) -> None:
    def on_note(note: Any) -> None:
        webbrowser.open(note["open"]) if isinstance(note, dict) else say(note)

    ask_anyway(home, "login", {"server": options.server}, on_note)
    say(f"Signed in to {options.server}.")


def logout(home: Home, options: Namespace) -> None:
    had_tokens = ask_anyway(home, "logout", {"server": options.server})
    say(f"Signed out of {options.server}." if had_tokens else f"You were not signed in to {options.server}.")


def value_of(name: str) -> str:
    try:
        piped = None if sys.stdin.isatty() else sys.stdin.buffer.read(MAX_SECRET + 1).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError("The value is not UTF-8 text. Save it as UTF-8.") from None
    value = (getpass.getpass(f"Value of {name}: ") if piped is None else piped).rstrip("\r\n")
    if not value or "\0" in value or len(value) > MAX_SECRET:
        raise UserError(f"A secret is text of 1 to {MAX_SECRET:,} characters. Type it at the prompt or pipe it in.")
    return value
