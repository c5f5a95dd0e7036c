"""`lock`, `update` and `review`."""

import itertools
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from orchestrator.cli.memory import review_memories
from orchestrator.cli.output import one_line, plain, print_json, print_rows
from orchestrator.cli.shared import agrees, ask_anyway, say
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home, write_atomically

Row = dict[str, Any]


def lock(home: Home, options: Namespace) -> int:
    return _show(ask_anyway(home, "lock", {"servers": options.servers, "afresh": False}), options)


def update(home: Home, options: Namespace) -> int:
    wanted = dict(text.partition("@")[::2] for text in options.servers)
    originals: dict[str, tuple[Path, bytes]] = {}
    rows: list[Row] = []
    try:
        for name, version in wanted.items():
            if version:
                originals[name] = _set_version(home, name, version)
        rows = ask_anyway(home, "lock", {"servers": list(wanted), "afresh": True})
    finally:
        for name in originals.keys() - {row["server"] for row in rows if not row["problem"]}:
            _rewrite(*originals[name])
    code = _show(rows, options)
    if (waiting := [row["server"] for row in rows if row["withheld"]]) and (options.accept or not options.json):
        _review(home, ask_anyway(home, "changes", {"servers": waiting}), options)
    return code


def review(home: Home, options: Namespace) -> None:
    changes = ask_anyway(home, "changes", {"servers": options.servers})
    _review(home, changes, options)
    memories = [] if options.servers else review_memories(home, options)
    if options.json:
        print_json(changes + memories)
    elif not changes + memories:
        print("Nothing waits for review.")


def _review(home: Home, changes: list[Row], options: Namespace) -> None:
    may_ask = sys.stdin.isatty() and not options.json
    for server, own in itertools.groupby(changes, lambda change: change["server"]):
        digests = []
        for change in own:
            if not options.json:
                _show_change(change)
            if options.accept or (may_ask and agrees("Accept it? [y/N] ")):
                digests.append(change["digest"])
        if digests:
            accepted = ask_anyway(home, "accept", {"server": server, "digests": digests})
            say(f"{server}: accepted {', '.join(accepted) or 'nothing, as it has changed again'}")
    if changes and not (options.accept or may_ask):
        say("To accept these, run `orchestrator review --accept`.")


def _show_change(change: Row) -> None:
    print(one_line(f"{change['server']}: {change['tool']} is {change['kind']}"))
    for flag in change["flags"]:
        print(one_line(f"! {flag}"))
    print(plain(change["diff"]), end="\n\n")


def _show(rows: list[Row], options: Namespace) -> int:
    if options.json:
        print_json(rows)
    else:
        table = [(row["server"], _outcome(row), row["tools"], row["version"]) for row in rows]
        print_rows(["server", "lock", "tools", "version"], table, "table")
        for row in rows:
            if row["problem"]:
                say(f"error: {row['problem']}")
            if row["withheld"]:
                say(f"{row['server']}: withheld until you run `orchestrator review`: {', '.join(row['withheld'])}")
    return int(any(row["problem"] for row in rows))


def _outcome(row: Row) -> str:
    return "failed" if row["problem"] else "written" if row["changed"] else "unchanged"


def _set_version(home: Home, name: str, version: str) -> tuple[Path, bytes]:
    """Change the version in a manifest's source, and nothing else. Returns the file and what it held."""
    from orchestrator.config import loader
    from orchestrator.config.document import Document
    from orchestrator.config.source import Source

    server = loader.load(home).server(name)
    source = server.manifest.source
    if source.kind not in ("uvx", "npx"):
        raise UserError(f"Only a uvx:// or npx:// source has a version. Edit `source` in {server.file} instead.")
    try:
        moved = Source.parse(f"{source.kind}://{source.target}@{version}")
    except ValueError:
        raise UserError(f"{version!r} is not a version.") from None
    before, written = server.file.read_bytes(), Document(server.file).text("source").encode()
    if written not in before:
        raise UserError(f"Set `source: {moved}` in {server.file} by hand, then run `orchestrator update {name}`.")
    _rewrite(server.file, before.replace(written, str(moved).encode()))
    return server.file, before


def _rewrite(file: Path, data: bytes) -> None:
    write_atomically(file.resolve(), data, file.stat().st_mode & 0o777)
