"""Who is told of changes: every legacy connection, and the modern requests that listen."""

import asyncio
from collections.abc import Callable

from orchestrator.gateway.caller import Caller
from orchestrator.gateway.catalog import Catalog
from orchestrator.gateway.instance import Instance
from orchestrator.gateway.pipeline import Pipeline
from orchestrator.gateway.pool import Pool, key_for
from orchestrator.gateway.resources import Resources, Watcher, update_for
from orchestrator.gateway.session import Connection
from orchestrator.protocol import eras, messages
from orchestrator.protocol.messages import Json, RpcError

UPDATED = "notifications/resources/updated"
MAX_URIS = 1000


class Subscriptions:
    def __init__(self, pool: Pool, resources: Resources, pipeline: Pipeline) -> None:
        self._pool, self._resources, self._pipeline = pool, resources, pipeline
        self.connections: dict[Connection, dict[str, Callable[[], None]]] = {}
        """Each lasting connection, with how to end each of its legacy subscriptions."""
        self._listening: dict[Caller, set[str]] = {}

    def changed(self, kinds: frozenset[str]) -> None:
        for kind in sorted(kinds):
            method = f"notifications/{kind}/list_changed"
            for connection in self.connections:
                connection.notify(method, {})
            for caller, wanted in self._listening.items():
                if kind in wanted:
                    caller.notify(method, {"_meta": {eras.SUBSCRIPTION: caller.id}})

    def updated(self, instance: Instance, params: Json) -> None:
        uri = params.get("uri")
        for slot in self._pool.slots.values():
            if slot.instance is instance and type(uri) is str:
                for subscribed, watchers in slot.watchers.items():
                    if uri == subscribed or uri.startswith(subscribed.removesuffix("/") + "/"):
                        for watcher in watchers:
                            watcher(params)

    async def subscribe(self, caller: Caller, catalog: Catalog) -> None:
        connection, uri = caller.connection, caller.params.get("uri")
        stop = await self._watch(caller, catalog, uri, lambda params: connection.notify(UPDATED, params))
        own = self.connections.get(connection)
        if own is None or uri in own:
            stop()
        else:
            own[str(uri)] = stop
            self._save(connection)

    def unsubscribe(self, caller: Caller) -> None:
        if stop := self.connections.get(caller.connection, {}).pop(str(caller.params.get("uri")), None):
            stop()
            self._save(caller.connection)

    def _save(self, connection: Connection) -> None:
        connection.subscribed = list(self.connections[connection])
        connection.on_change()

    def disconnect(self, connection: Connection) -> None:
        for stop in self.connections.pop(connection, {}).values():
            stop()

    async def listen(self, caller: Caller, catalog: Catalog) -> None:
        """Serve `subscriptions/listen` until it is cancelled."""
        asked = caller.params.get("notifications")
        uris = asked.get("resourceSubscriptions") or [] if type(asked) is dict else None
        if type(asked) is not dict or type(uris) is not list or len(uris) > MAX_URIS:
            raise RpcError(messages.INVALID_PARAMS, f"notifications is an object, with at most {MAX_URIS} URIs")
        meta = {eras.SUBSCRIPTION: caller.id}
        kinds = {kind for kind in ("tools", "prompts", "resources") if asked.get(f"{kind}ListChanged") is True}
        stops: dict[str, Callable[[], None]] = {}

        def tell(params: Json) -> None:
            if caller in self._listening:
                caller.notify(UPDATED, params | {"_meta": params.get("_meta", {}) | meta})

        try:
            for uri in dict.fromkeys(uri for uri in uris if type(uri) is str):
                try:
                    stops[uri] = await self._watch(caller, catalog, uri, tell)
                except RpcError:
                    continue  # The acknowledgement says which are honoured.
            honoured: Json = {f"{kind}ListChanged": True for kind in sorted(kinds)}
            honoured |= {"resourceSubscriptions": list(stops)} if stops else {}
            caller.notify("notifications/subscriptions/acknowledged", {"_meta": meta, "notifications": honoured})
            self._listening[caller] = kinds
            await asyncio.Future()
        finally:
            self._listening.pop(caller, None)
            for stop in stops.values():
                stop()

    def close(self, connection: Connection | None = None) -> None:
        """End a connection's listens, or all, in the way that tells a client it was meant."""
        for caller in list(self._listening):
            if connection in (None, caller.connection):
                caller.finish({"_meta": {eras.SUBSCRIPTION: caller.id}})
                caller.cancel()

    async def _watch(self, caller: Caller, catalog: Catalog, uri: object, tell: Watcher) -> Callable[[], None]:
        name, own = await self._resources.owner(catalog, caller.connection, caller.session, uri)
        terms = catalog.terms[name]
        if catalog.offers[name].capabilities["resources"].get("subscribe") is not True and not _lenient(catalog, name):
            raise RpcError(messages.METHOD_NOT_FOUND, f"{name} does not offer subscriptions")
        await self._pipeline.admit(caller, terms.method("resources/subscribe"), {"uri": own})
        key = key_for(terms.server, caller.session)
        return await self._resources.watch(
            key, caller.connection, own, lambda params: tell(update_for(str(uri), own, params))
        )


def _lenient(catalog: Catalog, name: str) -> bool:
    """A legacy server answers the request itself, and some take it without having said so."""
    return catalog.offers[name].protocol != eras.MODERN
