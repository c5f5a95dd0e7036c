"""`import`."""

import collections
import contextlib
import dataclasses
import textwrap
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from orchestrator.adopt import clients, formats
from orchestrator.adopt.draft import expand_home
from orchestrator.adopt.importing import Importer, Outcome
from orchestrator.cli.output import one_line, plain, print_json
from orchestrator.cli.shared import say
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home


def import_(home: Home, options: Namespace) -> int:
    named = [Path(expand_home(file)).absolute() for file in options.files]
    if not (files := named or clients.found()):
        raise UserError("No client's configuration was found. Name a file: orchestrator import FILE")
    with contextlib.closing(Importer(home, dry_run=options.dry_run)) as importer:
        outcomes = [outcome for file in files for outcome in _outcomes(importer, file, is_named=bool(named))]
    counts = collections.Counter(outcome.status for outcome in outcomes)
    if options.json:
        print_json(list(map(dataclasses.asdict, outcomes)))
    else:
        _show(outcomes, options.dry_run)
        summary = ", ".join(f"{count} {status}" for status, count in counts.items()) or "No servers found"
        say(
            f"{summary}. "
            + ("This was a dry run: nothing was written." if options.dry_run else f"Manifests are in {home.servers}.")
        )
        for name, client in clients.known().items():
            if not options.dry_run and any(each.server and each.file == str(client.file) for each in outcomes):
                say(f"Next, run: orchestrator install {name}")
    return int(bool(counts["refused"]) and not (counts["imported"] or counts["unchanged"]))


def _outcomes(importer: Importer, file: Path, *, is_named: bool) -> Iterator[Outcome]:
    try:
        entries = formats.read(file)
        if is_named and not entries:
            raise UserError(
                "it lists no servers: expected mcpServers, servers, mcp_servers, services, or a catalog's entry"
            )
    except UserError as error:
        yield Outcome(file.name, str(file), "refused", reason=str(error))
    else:
        yield from map(importer.take, entries)


def _show(outcomes: list[Outcome], dry_run: bool) -> None:
    file = None
    for outcome in outcomes:
        if outcome.file != file:
            print(one_line(file := outcome.file))
        renamed = f" as {outcome.server}" if outcome.server not in (None, outcome.entry) else ""
        detail = outcome.reason or outcome.source
        print(one_line(f"  {outcome.entry}: {outcome.status}{renamed}" + (f": {detail}" if detail else "")))
        for line in [*outcome.notes, *(f"to do: {each}" for each in outcome.todo)]:
            print(one_line(f"      {line}"))
        if dry_run and outcome.manifest:
            body = "".join(line for line in outcome.manifest.splitlines(keepends=True) if not line.startswith("#"))
            print(textwrap.indent(plain(body), "      | "), end="")
