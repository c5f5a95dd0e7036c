"""Clearing up after a server whose manifest is gone."""

import asyncio
import hashlib
import os
import time
from collections.abc import Iterable
from pathlib import Path

import msgspec

from orchestrator.config import lock
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.config.pin import Pin
from orchestrator.config.secrets import NAME
from orchestrator.config.server import Server
from orchestrator.control.api.request import Request, method
from orchestrator.protocol.messages import Json
from orchestrator.sandbox import trees
from orchestrator.sandbox.packages.installer import covers

_READABLE = 48
"""The characters of a home's name that its folder's name keeps."""


class _Receipt(msgspec.Struct):
    pin: Pin
    package: str


@method
async def clean_up(request: Request, server: str, source: str | None, purge: bool) -> Json:
    fleet, home = request.fleet, request.daemon.home
    await asyncio.shield(fleet.reload())
    if server in fleet.config.servers:
        raise UserError(f"{server} still has a manifest.")
    await fleet.pool.stop(lambda key: key.server == server, "it was removed")
    entries = lock.read(home.lock)
    sources = [entry.pin.source] if (entry := entries.pop(server, None)) else []
    fleet.pins.prune(set(entries))
    fleet.changed()
    request.daemon.host.recorder.event("removed", server, "the user removed it")
    others = list(fleet.config.servers.values())
    pins = [entry.pin for entry in entries.values()]
    packages = await asyncio.to_thread(_remove_packages, home, [*sources, *filter(None, [source])], others, pins)
    return {"packages": packages, **await asyncio.to_thread(_remove_state, home, server, fleet.config.servers, purge)}


def _remove_packages(home: Home, sources: list[str], others: list[Server], pins: list[Pin]) -> int:
    """Every version of this server's package that no other server has locked, or is about to."""
    receipts = {}
    for file in (home.state / "installed").glob("*.json"):
        try:
            receipts[file] = msgspec.json.decode(file.read_bytes(), type=_Receipt)
        except msgspec.DecodeError:
            continue
    own, unused = set(map(_package_of, sources)), set()
    for file, receipt in list(receipts.items()):
        pin = receipt.pin
        if _package_of(pin.source) in own and pin not in pins and not any(covers(pin, other) for other in others):
            unused.add(receipts.pop(file).package)
            file.unlink()
    unused -= {receipt.package for receipt in receipts.values()}
    for package in unused:
        trees.remove(home.state / "sandbox" / "packages" / package.removeprefix("sha256:"))
    return len(unused)


def _package_of(source: str) -> tuple[str, str]:
    kind, _, rest = source.partition("://")
    return kind, Path(rest).name if kind == "file" else rest[:1] + rest[1:].partition("@")[0]


def _remove_state(home: Home, server: str, others: Iterable[str], purge: bool) -> Json:
    """A home may hold the only copy of a server's data, so it is set aside unless the person says otherwise."""
    if NAME.fullmatch(server) and server != "orchestrator":
        for log in (f"{server}.log", f"{server}.log.1"):
            (home.logs / log).unlink(missing_ok=True)
        trees.remove(home.state / "oauth" / server)
    every = (home.state / "sandbox" / "homes").glob("*")
    homes = [
        each
        for each in every
        if _is_home(each.name, server) and not any(_is_home(each.name, other) for other in others)
    ]
    kept = home.state / "removed" / f"{server}-{time.strftime('%Y%m%dT%H%M%S')}-{os.urandom(2).hex()}"
    for folder in homes:
        if purge or not any(folder.iterdir()):
            trees.remove(folder)
        else:
            kept.mkdir(parents=True, exist_ok=True)
            folder.rename(kept / folder.name)
    return {"homes": len(homes), "kept": str(kept) if kept.exists() else None}


def _is_home(folder: str, server: str) -> bool:
    """A home is named SERVER or SERVER--WORKSPACE, and its folder after that name and the name's digest."""
    readable, _, digest = folder.rpartition("-")
    start = "".join(letter if letter.isalnum() else "-" for letter in server) + "--"
    if not f"{readable}--".startswith(start[: _READABLE + 2]):
        return False
    name = server + readable[len(server) :]
    return len(readable) == _READABLE or hashlib.sha256(os.fsencode(name)).hexdigest().startswith(digest)
