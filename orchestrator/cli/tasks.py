"""`task list` and `task end`."""

from argparse import Namespace

from orchestrator.cli.output import print_json, print_rows
from orchestrator.cli.shared import say
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.control import client


def task(home: Home, options: Namespace) -> None:
    ending = options.action == "end"
    if bool(options.ids) + options.all != ending:
        raise UserError(
            "Write `orchestrator task list`, `orchestrator task end ID...` or `orchestrator task end --all`."
        )
    try:
        rows = client.request(home, *(("end_tasks", {"ids": options.ids or None}) if ending else ("tasks", {})))
    except client.NotRunning:
        if options.ids:
            raise
        rows = []
    if options.json:
        print_json(rows)
    elif not rows:
        say("No task is running.")
    elif ending:
        print("\n".join(f"Ended {row['id']}." for row in rows))
    else:
        print_rows(list(rows[0]), [list(row.values()) for row in rows], "table")
