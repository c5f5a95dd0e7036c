"""The daemon and its servers."""

import asyncio

from orchestrator.config import bindings
from orchestrator.config.errors import UserError
from orchestrator.control import report
from orchestrator.control.api.request import Request, method
from orchestrator.gateway import credentials, learning
from orchestrator.gateway.fleet import Fleet
from orchestrator.gateway.session import Session
from orchestrator.protocol.messages import Json


@method
async def status(request: Request) -> Json:
    return await report.status(request.daemon)


@method
async def down(request: Request) -> None:
    request.daemon.stopping.set()


@method
async def reload(request: Request) -> None:
    await asyncio.shield(request.fleet.reload())


@method
async def flush(request: Request) -> None:
    """Journal the byte counts and summaries that are still being added up."""
    for instance in request.fleet.pool.all_instances():
        instance.link.egress.flush()


@method
async def ready(request: Request, again: bool = False) -> Json:
    """The status, once every server is callable or has failed. `again` gives those that are not running another try."""
    fleet = request.fleet
    with request.showing_progress():
        if again:
            await asyncio.shield(fleet.reload())
            for name in fleet.config.servers.keys() - fleet.preparing.keys():
                if next(fleet.pool.instances(name), None) is None:
                    await fleet.restart(name)
        while fleet.preparing:
            await asyncio.wait(fleet.preparing.values())
    return await report.status(request.daemon)


@method
async def restart(request: Request, servers: list[str]) -> Json:
    fleet = request.fleet
    await asyncio.shield(fleet.reload())
    await asyncio.gather(*map(fleet.restart, _chosen(fleet, servers)))
    return await ready(request)  # type: ignore[no-any-return]


@method
async def lock(request: Request, servers: list[str], afresh: bool) -> list[Json]:
    fleet = request.fleet
    await asyncio.shield(fleet.reload())

    async def one(name: str) -> Json:
        before, problem = fleet.pins.entry(name), fleet.config.problems.get(("server", name))
        try:
            if problem is None:
                await fleet.lock(name, afresh=afresh)
        except UserError as error:
            problem = str(error)
        entry = fleet.pins.entry(name)
        return {
            "server": name,
            "version": report.version(entry),
            "changed": entry != before,
            "tools": len(entry.offer.tools) if entry else 0,
            "withheld": [change.tool for change in fleet.pins.changes(name)],
            "problem": problem,
        }

    known = {*fleet.config.servers, *(name for kind, name in fleet.config.problems if kind == "server")}
    with request.showing_progress():
        rows = await asyncio.gather(*map(one, _chosen(fleet, servers) if servers else sorted(known)))
    for name in [] if servers else fleet.pins.prune(known):
        request.note(f"{name}: removed from the lock, as it has no manifest")
    return rows


@method
async def learn(request: Request, server: str, duration: str) -> None:
    """Let a server reach the public web for this long, or until the client goes."""
    fleet, home, recorder = request.fleet, request.daemon.home, request.daemon.host.recorder
    seconds = learning.seconds(duration)
    await asyncio.shield(fleet.reload())
    learning.check(fleet.config.server(server), fleet.config, fleet.settings.profile, bindings.read(home))
    fleet.learning.append(server)
    try:
        await asyncio.shield(fleet.reload())
        recorder.event("learning", server, f"may reach the public web for {duration}", notice=True)
        request.note(f"{server} may reach the public web for {duration}. Use it now; Ctrl-C ends this early.")
        await asyncio.sleep(seconds)
    finally:
        fleet.learning.remove(server)
        await asyncio.shield(fleet.reload())
        recorder.event("learning", server, "is held to its allow list again")


@method
async def changes(request: Request, servers: list[str]) -> list[Json]:
    fields = ("server", "tool", "kind", "flags", "diff", "digest")
    waiting = [change for name in _chosen(request.fleet, servers) for change in request.fleet.pins.changes(name)]
    return [{field: getattr(change, field) for field in fields} for change in waiting]


@method
async def accept(request: Request, server: str, digests: list[str]) -> list[str]:
    accepted = request.fleet.pins.accept(server, set(digests))
    for change in accepted:
        request.daemon.host.recorder.event("accepted", server, f"the {change.kind} definition of {change.tool}")
    request.fleet.changed()
    return [change.tool for change in accepted]


@method
async def tools(request: Request, profile: str | None) -> str:
    return report.tools(request.fleet.catalog(Session(None, profile=profile)))


@method
async def wire(request: Request, servers: list[str], last: int, follow: bool) -> None:
    seen = dict.fromkeys(_chosen(request.fleet, servers), 0)
    most: int | None = last
    while True:
        rows: list[Json] = [
            row | {"server": name} for name in seen for row in request.fleet.log(name).wire_since(seen[name])
        ]
        rows.sort(key=lambda row: row["ts"])
        seen |= {row["server"]: row.pop("number") for row in rows}
        for row in rows[max(len(rows) - most, 0) if most is not None else 0 :]:
            request.note(row)
        if not follow:
            return
        most = None
        await asyncio.sleep(0.1)


@method
async def login(request: Request, server: str) -> None:
    from orchestrator.egress.gate import Egress
    from orchestrator.gateway.remote import opening

    await asyncio.shield(request.fleet.reload())
    recorder = request.daemon.host.recorder
    await opening.login(
        request.fleet.config.server(server),
        lambda allow: Egress(server=server, sandbox=None, allow=allow, record=recorder.append),
        request.daemon.home,
        credentials.given(request.fleet.config.server(server), recorder.secrets),
        request.note,
        lambda url: request.note({"open": url}),
    )
    await request.fleet.restart(server)
    await ready(request)


@method
async def logout(request: Request, server: str) -> bool:
    from orchestrator.gateway.remote import opening

    had_tokens = opening.logout(request.fleet.config.server(server), request.daemon.home)
    await request.fleet.pool.stop(lambda key: key.server == server, "the user logged out")
    return had_tokens


def _chosen(fleet: Fleet, servers: list[str]) -> list[str]:
    return [fleet.config.server(name).name for name in dict.fromkeys(servers)] or sorted(fleet.config.servers)
