"""`doctor`: whether this machine and this home can do the job, with the fix for whatever cannot."""

import asyncio
import contextlib
import shutil
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path

import uvloop

from orchestrator.audit import journal
from orchestrator.cli.memory import doctor_check
from orchestrator.cli.output import plain, print_json
from orchestrator.config import loader, secrets, settings
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.config.server import Server
from orchestrator.control import client, web
from orchestrator.gateway.pins import Pins
from orchestrator.sandbox.runtimes import open_runtime

LEAST_FREE = 1 << 30
"""Bytes. Below this an install can fail, and a full disk stops every call."""


def doctor(home: Home, options: Namespace) -> int:
    rows = []
    for name, check in _checks(home, options):
        try:
            rows.append({"check": name, "ok": True, "detail": check()})
        except (UserError, OSError) as error:
            rows.append({"check": name, "ok": False, "detail": str(error)})
        if not options.json:
            detail = plain(str(rows[-1]["detail"])).replace("\n", "\n     ")
            print(f"{'ok  ' if rows[-1]['ok'] else 'FAIL'} {plain(name)}: {detail}", flush=True)
    if options.json:
        print_json(rows)
    return int(not all(row["ok"] for row in rows))


def _checks(home: Home, options: Namespace) -> Iterator[tuple[str, Callable[[], str]]]:
    chosen = settings.for_up(home, {"runtime": options.runtime} if options.runtime else {}, None)
    config = loader.load(home)
    yield "home", lambda: _home(home)
    yield "runtime", lambda: uvloop.run(_runtime(home, chosen))
    yield "daemon", lambda: _daemon(home, chosen)
    yield "profile", lambda: config.profile(chosen.profile).name
    yield "journal", lambda: _journal(home)
    yield "memory", lambda: doctor_check(home)
    for (kind, name), problem in config.problems.items():
        yield f"{kind} {name}", lambda: _fail(problem)  # noqa: B023 - each runs before the next is made
    for name, server in config.servers.items():
        yield f"server {name}", lambda: _server(home, server)  # noqa: B023


def _fail(problem: str) -> str:
    raise UserError(problem)


def _home(home: Home) -> str:
    home.create()
    free = shutil.disk_usage(home.root).free
    if free < LEAST_FREE:
        raise UserError(f"{home.root} has only {free >> 20} MB free. Make room, since a full disk stops every call.")
    return f"{home.root}, {free >> 30} GB free"


async def _runtime(home: Home, chosen: settings.Settings) -> str:
    runtime = await open_runtime(chosen.runtime, home)
    try:
        return await runtime.check()
    finally:
        await asyncio.shield(runtime.close())


def _daemon(home: Home, chosen: settings.Settings) -> str:
    with contextlib.suppress(client.NotRunning):
        now = client.request(home, "status", timeout=30)
        failures = [f"{server['name']}: {server['problem']}" for server in now["servers"] if server["problem"]]
        if problems := now["problems"] + failures:
            raise UserError("\n".join(problems))
        return f"running, pid {now['pid']}, {now['url']}"
    web.bind(chosen.port).close()
    return "not running; `orchestrator up -d` starts it"


def _journal(home: Home) -> str:
    if broken := journal.verify(home):
        raise UserError(f"{broken}. Restore the journal from a backup.")
    return "the hash chain is whole"


def _server(home: Home, server: Server) -> str:
    for name in sorted(server.secret_names):
        server.expand(f"${{secret:{name}}}", None, secrets.read(home))
    for mount in server.manifest.mounts:
        if (
            "${workspace}" not in mount.path
            and not Path(path := server.path(server.expand(mount.path, None, {}))).exists()
        ):
            raise UserError(f"The mount {path} does not exist. Create it, or correct {server.file}.")
    pins = Pins(home)
    pins.match({server.name: server})
    return f"{server.manifest.source}, {'locked' if pins.entry(server.name) else 'not locked yet'}"
