"""`explain` and `policy`."""

import sys
import time
from argparse import Namespace
from collections import Counter

from pydantic import TypeAdapter, ValidationError

from orchestrator.cli.output import one_line, print_json, print_json_line, print_rows
from orchestrator.cli.shared import chosen_workspace, say
from orchestrator.config import settings
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.config.values import Seconds
from orchestrator.gateway.context.offline import Explainer, Replayer
from orchestrator.protocol.messages import RpcError, decode

_COLUMNS = ("id", "time", "tool", "was", "verdict", "rule", "reason")


def explain(home: Home, options: Namespace) -> None:
    explainer = Explainer(home, _profile(home, options), chosen_workspace(options)[0])
    if options.tool is None:
        for line in sys.stdin.buffer:
            print_json_line(explainer.line(line))
        return
    try:
        tool = decode(options.tool.encode(errors="replace")) if options.tool.startswith("{") else options.tool
        given = sys.stdin.buffer.read() if options.arguments == "-" else options.arguments.encode(errors="replace")
        answer = explainer.explain(tool, decode(given))
    except RpcError as error:
        raise UserError(f"The tool or its arguments are {error}.") from None
    if options.json:
        print_json(answer)
    else:
        print(one_line("{verdict} ({risk}, rule {rule}): {reason}".format(**answer)))


def policy(home: Home, options: Namespace) -> None:
    try:
        since = time.time() - TypeAdapter(Seconds).validate_python(options.since)
    except ValidationError:
        raise UserError(f"--since {options.since!r} is not a time such as 30m, 12h or 7d.") from None
    if options.action == "suggest":
        from orchestrator.cli.suggest import suggest

        suggest(home, options, since)
    else:
        _replay(home, options, since)


def _replay(home: Home, options: Namespace, since: float) -> None:
    profile, rows, counts = _profile(home, options), [], Counter[str]()
    for call, verdict, rule, reason in Replayer(home, profile).calls(since):
        counts[verdict] += 1
        if options.all or verdict != call.verdict:
            when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(call.ts))
            tool = f"{call.server}__{call.tool or call.method}"
            rows.append((call.id, when, tool, call.verdict, verdict, rule, reason))
    if rows or options.json:
        print_rows(_COLUMNS, rows, "json" if options.json else "table")
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in ("allow", "ask", "deny", "undetermined"))
    say(f"{counts.total()} calls under {profile}: {tally}. {sum(row[3] != row[4] for row in rows)} differ.")


def _profile(home: Home, options: Namespace) -> str:
    return options.profile or settings.for_up(home, {}, None).profile
