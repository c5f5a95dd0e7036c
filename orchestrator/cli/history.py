"""`undo`."""

import sys
from argparse import Namespace
from typing import Any

from orchestrator.cli.output import one_line, print_json
from orchestrator.cli.shared import agrees, ask_anyway, say
from orchestrator.config.home import Home


def undo(home: Home, options: Namespace) -> int:
    """Exits with 1 unless all that the call provably did has been taken back."""

    def ask(*, confirmed: bool, dry_run: bool) -> Any:
        return ask_anyway(home, "undo", {"call_id": options.call_id, "confirmed": confirmed, "dry_run": dry_run})

    confirmed = options.yes
    may_ask = sys.stdin.isatty() and not (confirmed or options.dry_run or options.json)
    if may_ask and (doubtful := ask(confirmed=False, dry_run=True)["unconfirmed"]):
        _list("These need your confirmation:", doubtful)
        confirmed = agrees("Undo them too? [y/N] ")
    report = ask(confirmed=confirmed, dry_run=options.dry_run)
    if options.json:
        print_json(report)
    else:
        _show(report, dry_run=options.dry_run)
    return int(bool(report["unrecoverable"] or not report["undone"]))


def _show(report: dict[str, Any], *, dry_run: bool) -> None:
    for step in report["undone"]:
        print(one_line(f"would {step['action']} {step['path']}" if dry_run else f"{step['action']}d {step['path']}"))
    _list("Left as they are, until you confirm with --yes:", report["unconfirmed"])
    _list("These cannot be restored:", report["unrecoverable"])
    _list("These folders stay:", report["kept"])
    if report["undo_id"]:
        say(f"To take this back: orchestrator undo {report['undo_id']}")
    elif not any(report[key] for key in ("undone", "unconfirmed", "unrecoverable")):
        say("Nothing to undo: the files are already as they were before the call.")


def _list(title: str, items: list[dict[str, str]]) -> None:
    if items:
        say("\n".join([title, *(one_line(f"  {item['path']}: {item['reason']}") for item in items)]))
