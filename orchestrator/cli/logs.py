"""`logs`: the daemon's and the servers' own output, or the messages between them."""

import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from orchestrator.cli.output import one_line, print_json, print_json_line
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.control import client

Row = dict[str, Any]


def logs(home: Home, options: Namespace) -> None:
    gathered: list[Row] = []

    def show(row: Row) -> None:
        if not options.json:
            direction = f"{row['direction']} " if options.wire else ""
            print(one_line(f"{row['ts']} {row['server']} {direction}{row['message']}"), flush=True)
        elif options.follow:
            print_json_line(row)
        else:
            gathered.append(row)

    if options.wire:
        params = {"servers": options.servers, "last": options.last, "follow": options.follow}
        client.request(home, "wire", params, lambda row: show(row | {"ts": _stamp(row["ts"])}))
    else:
        offsets: dict[Path, int] = {}
        rows = _new_rows(home, options.servers, offsets)
        for row in rows[max(len(rows) - options.last, 0) :]:
            show(row)
        while options.follow:
            time.sleep(0.2)
            for row in _new_rows(home, options.servers, offsets):
                show(row)
    if options.json:
        print_json(gathered)


def _new_rows(home: Home, servers: list[str], offsets: dict[Path, int]) -> list[Row]:
    files = {file.stem: file for file in home.logs.glob("*.log")}
    known = {*files, *(file.stem for file in home.servers.glob("*.y*ml"))}
    if unknown := [name for name in servers if name not in known]:
        raise UserError(f"There is no server {unknown[0]!r}. `orchestrator status` lists them.")
    rows = [row for name in servers or files if name in files for row in _read(files[name], offsets)]
    return sorted(rows, key=lambda row: row["ts"])


def _read(file: Path, offsets: dict[Path, int]) -> list[Row]:
    with file.open("rb") as stream:
        start = offsets.get(file, 0)
        stream.seek(start if start <= stream.seek(0, 2) else 0)  # Shorter than before: it has been rotated.
        lines = stream.read().decode(errors="replace").split("\n")[:-1]
        offsets[file] = stream.tell()
    rows, stamp = [], ""
    for line in lines:
        if line[:2] == "20" and line[10:11] == "T":
            stamp, _, line = line.partition(" ")
        rows.append({"ts": stamp, "server": file.stem, "message": line})
    return rows


def _stamp(when: float) -> str:
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.localtime(when))}.{int(when % 1 * 1000):03d}"
