"""`approvals`, `approve`, `deny` and `grants`."""

import time
from argparse import Namespace
from typing import Any

from orchestrator.cli.output import one_line, plain, print_json, print_rows
from orchestrator.cli.shared import ask_anyway, say
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.control import client

_FLAGS = ("session", "always", "safer")
_DONE = {"no": "Denied", "safer": "Sent back for the safer way"}


def approvals(home: Home, options: Namespace) -> None:
    try:
        requests = [one for one in client.request(home, "approvals", {}) if options.id in (None, one["id"])]
    except client.NotRunning:
        requests = []
    if options.id and not requests:
        raise UserError(f"No request {options.id!r} is open. `orchestrator approvals` lists those that are.")
    if options.json:
        print_json(requests)
    elif requests:
        print("\n\n".join(f"{plain(one['shown'])}\n{_commands(one)}" for one in requests))
    else:
        say("Nothing is waiting for approval.")


def approve(home: Home, options: Namespace) -> None:
    chosen = [flag for flag in _FLAGS if getattr(options, flag)] or ["once"]
    if len(chosen) > 1:
        raise UserError("Give only one of --session, --always and --safer.")
    if options.lasting is not None and not options.always:
        raise UserError("--for says how long --always lasts. Add --always.")
    _answer(home, options, chosen[0], options.lasting)


def deny(home: Home, options: Namespace) -> None:
    _answer(home, options, "no", None)


def grants(home: Home, options: Namespace) -> None:
    if (options.action == "revoke") != (options.id is not None):
        raise UserError("Write `orchestrator grants`, or `orchestrator grants revoke ID`.")
    if options.id is not None:
        ask_anyway(home, "revoke", {"grant": options.id})
        say(f"Revoked {options.id}.")
    listed = ask_anyway(home, "grants", {}) if options.json or options.id is None else None
    if options.json:
        print_json(listed)
    elif listed is not None:
        rows = [(one["id"], one["answer"], _time(one["expires"]), one["scope"]) for one in listed]
        print_rows(["id", "answer", "expires", "scope"], rows, "table")


def _answer(home: Home, options: Namespace, choice: str, lasting: str | None) -> None:
    params = {"approval": options.id, "choice": choice, "reason": options.reason, "lasting": lasting}
    done = client.request(home, "answer", params)
    if options.json:
        print_json(done)
        return
    print(f"{_DONE.get(choice, 'Approved')}: {one_line(done['what'])}")
    if grant := done["grant"]:
        within = ", in that session" if grant["session"] else ""
        print(f"Grant {grant['id']}, until {_time(grant['expires'])}{within}: {one_line(grant['scope'])}")


def _commands(request: dict[str, Any]) -> str:
    flags = " | ".join(f"--{flag}" for flag in _FLAGS if flag in request["answers"])
    yes = f"orchestrator approve {request['id']}" + (f" [{flags}]" if flags else "")
    if "terminal" not in request["channels"]:
        yes = f"(a yes counts only by {' or '.join(request['channels'])})"
    return f"{yes}\norchestrator deny {request['id']} [--reason TEXT]"


def _time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
