"""Resources across servers. URIs stay as their servers wrote them, since results refer to them.

Only a URI that several servers claim is qualified with a server's name, and then for all of them, so none can
shadow another.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from orchestrator.config.errors import UserError
from orchestrator.gateway import handshake
from orchestrator.gateway.catalog import Catalog
from orchestrator.gateway.instance import Instance
from orchestrator.gateway.pool import Key, Pool, key_for, place_of
from orchestrator.gateway.session import Connection, Session
from orchestrator.gateway.tasks import spawn
from orchestrator.gateway.upstream import Lost
from orchestrator.protocol import eras, messages, names, shapes
from orchestrator.protocol.descriptions import cleaned, flags
from orchestrator.protocol.messages import Json, RpcError

if TYPE_CHECKING:
    from orchestrator.gateway.ephemeral.keeper import Tasks

LISTING_TIME = 15
"""Seconds that a list waits for a server. One that takes longer is left out, and the others still appear."""
MAX_REMEMBERED = 200_000
MAX_SUBSCRIPTIONS = 1000
"""Per server."""

Watcher = Callable[[Json], None]


def note_links(session: Session, server: str, result: Json) -> None:
    """Remember whose a linked resource is, since it may be in no list."""
    content = result.get("content")
    if type(content) is list:
        for block in content:
            if type(block) is dict and block.get("type") == "resource_link" and type(block.get("uri")) is str:
                _remember(session, block["uri"], server)


def _remember(session: Session, uri: str, server: str) -> None:
    owners = session.resource_owners
    if len(uri) <= handshake.MAX_NAME:
        owners.setdefault(uri, set()).add(server)
    if len(owners) > MAX_REMEMBERED:
        session.resource_owners = dict(list(owners.items())[MAX_REMEMBERED // 2 :])


def _serving(catalog: Catalog) -> list[str]:
    return [name for name, offer in catalog.offers.items() if "resources" in offer.capabilities]


def _unique(items: list[tuple[str, Json]], key: str) -> list[Json]:
    claims = Counter(item[key] for _, item in items)
    return [
        shapes.resource(cleaned(item), key)
        | {
            key: item[key]
            if claims[item[key]] == 1 and not names.unqualify(item[key])[0]
            else names.qualify(server, item[key])
        }
        for server, item in items
    ]


class Resources:
    def __init__(self, pool: Pool, tasks: "Tasks") -> None:
        self._pool, self._tasks = pool, tasks

    def templates(self, catalog: Catalog) -> list[Json]:
        found = [(name, item) for name, offer in catalog.offers.items() for item in offer.templates.values()]
        return _unique(
            [(name, item) for name, item in found if not flags(item, catalog.offers[name].tools)], "uriTemplate"
        )

    async def listing(self, catalog: Catalog, connection: Connection, session: Session) -> list[Json]:
        async def of(name: str) -> list[tuple[str, Json]]:
            with contextlib.suppress(UserError, Lost, RpcError, TimeoutError):
                async with asyncio.timeout(LISTING_TIME):
                    if instance := await self._to_list(catalog, name, connection, session):
                        items = await handshake.list_all(instance.upstream, "resources/list", "resources", "uri")
                        return [(name, item) for item in items.values()]
            return []

        found = [pair for pairs in await asyncio.gather(*map(of, _serving(catalog))) for pair in pairs]
        for name, item in found:
            _remember(session, item["uri"], name)
        return _unique(found, "uri")

    async def owner(self, catalog: Catalog, connection: Connection, session: Session, uri: object) -> tuple[str, str]:
        """The server that a URI belongs to, and the URI as that server knows it."""
        if type(uri) is not str:
            raise RpcError(messages.INVALID_PARAMS, "uri should be a string")
        serving = _serving(catalog)
        named, own = names.unqualify(uri)
        if named is not None:
            owners = [named] if named in serving else []
        elif len(serving) < 2:
            owners = serving
        else:
            if uri not in session.resource_owners and not self._by_template(catalog, uri):
                await self.listing(catalog, connection, session)
            listed = sorted(session.resource_owners.get(uri, set()) & {*serving})
            owners = listed or self._by_template(catalog, uri)
        if not owners:
            raise RpcError(messages.RESOURCE_NOT_FOUND, "Resource not found", {"uri": uri})
        if len(owners) > 1:
            choices = " or ".join(names.qualify(name, uri) for name in owners)
            raise RpcError(messages.INVALID_PARAMS, f"several servers claim this URI; use {choices}")
        return owners[0], own

    async def watch(self, key: Key, connection: Connection, uri: str, watcher: Watcher) -> Callable[[], None]:
        """Call `watcher` on each update, across restarts of the server, until the returned function is called."""
        if any(server.name == key.server for server in self._tasks.servers()):
            raise RpcError(
                messages.METHOD_NOT_FOUND, f"{key.server} has `lifetime: task`, so it offers no subscriptions"
            )
        slot = self._pool.slot(key, connection)
        try:
            instance = await self._pool.get(key, connection)
            slot = self._pool.slot(key, connection)
            if uri not in slot.watchers:
                if len(slot.watchers) >= MAX_SUBSCRIPTIONS:
                    raise UserError(f"{key.server} already has {MAX_SUBSCRIPTIONS} subscriptions")
                await instance.subscribe(uri)
        except (UserError, Lost) as error:
            raise RpcError(messages.INTERNAL_ERROR, str(error)) from None
        slot.watchers.setdefault(uri, set()).add(watcher)

        def stop() -> None:
            slot.watchers.get(uri, set()).discard(watcher)
            if slot.watchers.get(uri) == set():
                del slot.watchers[uri]
                if slot.instance is not None:
                    spawn(slot.instance.unsubscribe(uri))

        return stop

    async def _to_list(self, catalog: Catalog, name: str, connection: Connection, session: Session) -> Instance | None:
        """Clients list as they connect, which must not start a task for each."""
        server = catalog.terms[name].server
        if server.manifest.lifetime == "task":
            task = self._tasks.own(connection)
            return task.instances.get(place_of(server, session)) if task else None
        key = key_for(server, session)
        return await self._pool.get(key, connection) if catalog.offers[name].has_resources else self._pool.running(key)

    def _by_template(self, catalog: Catalog, uri: str) -> list[str]:
        return [
            name
            for name, offer in catalog.offers.items()
            if any(names.fits_template(template, uri) for template in offer.templates)
        ]


def update_for(subscribed: str, own: str, params: Json) -> Json:
    """An update as its subscriber named the resource. It may be for a part of what was subscribed to."""
    meta = params.get("_meta")
    kept = {key: value for key, value in meta.items() if key != eras.SUBSCRIPTION} if type(meta) is dict else {}
    params = {key: value for key, value in params.items() if key != "_meta"} | ({"_meta": kept} if kept else {})
    return params | {"uri": subscribed.removesuffix(own) + params["uri"]}
