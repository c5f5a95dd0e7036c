"""The daemon's state, as data for `status` and `tools`."""

import os
import time
from typing import TYPE_CHECKING

from orchestrator import __version__
from orchestrator.config.lock import Entry
from orchestrator.gateway.catalog import Catalog
from orchestrator.gateway.fleet import Fleet
from orchestrator.gateway.instance import Instance
from orchestrator.gateway.session import Session
from orchestrator.protocol.messages import Json, encode

if TYPE_CHECKING:
    from orchestrator.control.daemon import Daemon


async def status(daemon: "Daemon") -> Json:
    fleet, recorder, settings = daemon.gateway.fleet, daemon.host.recorder, daemon.settings
    runtime_problem = await daemon.host.problem()
    broken = fleet.config.problems
    names = sorted({*fleet.config.servers, *(name for kind, name in broken if kind == "server")})
    in_force = [text for (kind, name), text in broken.items() if kind != "server" or name in fleet.config.servers]
    problems = [daemon.http_problem, recorder.problem, daemon.loader.problem, *fleet.file_problems, *in_force]
    return {
        "running": True,
        "pid": os.getpid(),
        "version": __version__,
        "home": str(daemon.home.root),
        "uptime_s": round(time.time() - daemon.started),
        "profile": settings.profile,
        "runtime": daemon.host.runtime.name,
        "runtime_detail": daemon.host.description,
        "runtime_problem": runtime_problem,
        "url": daemon.url,
        "workspace": str(settings.workspace) if settings.workspace else None,
        "clients": daemon.gateway.clients,
        "approvals": daemon.gateway.asking.pending,
        "servers": [_server(fleet, name) for name in names],
        "problems": list(dict.fromkeys(filter(None, problems))),
        "notices": list(recorder.notices),
    }


def tools(catalog: Catalog) -> str:
    """JSON text, so that numbers in schemas keep their digits."""
    rows = []
    for name, shown in catalog.definitions.items():
        route = catalog.tools[name]
        own = {"name": name, "server": route.server.name, "tool": route.tool.name, "risk": route.tool.risk}
        rows.append(own | {"description": ""} | shown | own)
    return encode(rows).decode()


def version(entry: Entry | None) -> str | None:
    return (entry.pin.version or entry.pin.image or entry.pin.content or entry.pin.source) if entry else None


def _server(fleet: Fleet, name: str) -> Json:
    slots = [slot for slot in fleet.pool.slots.values() if slot.key.server == name]
    instances = [slot.instance for slot in slots if slot.instance]
    server = fleet.config.servers.get(name)
    problem = fleet.problems.get(name) or next((slot.problem for slot in slots if slot.problem), None)
    if server is None:
        state, problem = "failed", fleet.config.problems["server", name]
    elif instances:
        state, problem = "running", None
    elif name in fleet.preparing or any(slot.starting for slot in slots):
        state = "restarting" if problem else "starting"
    else:
        state = "failed" if problem else "ready"
    catalog = fleet.catalog(Session(None))
    return {
        "name": name,
        "state": state,
        "source": server and str(server.manifest.source),
        "version": version(fleet.pins.entry(name)),
        "protocol": catalog.offers[name].protocol if name in catalog.offers else None,
        "tools": sum(1 for tool in catalog.definitions if catalog.tools[tool].server.name == name),
        "withheld": [{"tool": one.tool, "kind": one.kind, "flags": one.flags} for one in fleet.pins.changes(name)],
        "sandboxes": [_sandbox(instance) for instance in instances],
        "problem": problem,
    }


def _sandbox(instance: Instance) -> Json:
    link = instance.link
    return {
        "id": link.sandbox,
        "workspace": str(instance.workspace) if instance.workspace else None,
        "uptime_s": round(time.monotonic() - instance.started),
        "calls_in_flight": instance.calls,
        "root": link.user is not None and link.user[0] == 0,
        "hidden": link.guard.hidden if link.guard else [],
        "protected": link.guard.protected if link.guard else [],
    }
