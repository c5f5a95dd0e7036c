"""One running server, and what it does of its own accord: requests, logs, progress and changes."""

import asyncio
import contextlib
import math
import time
from pathlib import Path
from typing import Protocol

from orchestrator.config.errors import UserError
from orchestrator.config.lock import Offer
from orchestrator.config.server import Server
from orchestrator.gateway import handshake
from orchestrator.gateway.caller import Caller
from orchestrator.gateway.ephemeral.hosts import Hosts
from orchestrator.gateway.host import Host
from orchestrator.gateway.launch import Link
from orchestrator.gateway.serverlog import ServerLog
from orchestrator.gateway.session import Connection
from orchestrator.gateway.tasks import spawn
from orchestrator.gateway.upstream import Exchange, Lost, Upstream
from orchestrator.protocol import eras, messages
from orchestrator.protocol.messages import Id, Json, RpcError
from orchestrator.sandbox.packages.installer import Installed

MAX_QUESTIONS = 16
"""A server's requests that may wait for a client at once."""
ALIVE_TIMEOUT = 5
RELIST_INTERVAL = 0.25
_CHANGES = {f"notifications/{kind}/list_changed": kind for kind in ("tools", "prompts", "resources")}


class Observer(Protocol):
    async def answer(self, instance: "Instance", request: Json, to: Caller | Connection | None) -> Json:
        """The result for a server's request, from the client that it belongs to. Raises RpcError."""

    def opened(self, instance: "Instance") -> None:
        """Its sandbox has started, and has not been greeted yet."""

    def listed(self, instance: "Instance", changed: set[str]) -> None: ...

    def updated(self, instance: "Instance", params: Json) -> None: ...


class Instance:
    offer: Offer

    def __init__(
        self,
        host: Host,
        server: Server,
        workspace: Path | None,
        log: ServerLog,
        observer: Observer,
        hosts: Hosts = None,
    ) -> None:
        self.server, self.workspace, self._observer = server, workspace, observer
        self.upstream = Upstream(server, log, self)
        self.link = Link(host, self.upstream, workspace, hosts)
        self.owner: Connection | None = None
        """With `lifetime: session` or `task`, the client that it serves."""
        self.started = time.monotonic()
        self.used = 0.0
        self.calls = 0
        self.stopping = False
        self.died_on_probe = False
        self._greeting: Json = {}
        self._abandoned: list[Connection] = []
        self._questions: dict[Id, asyncio.Task[None]] = {}
        self._changed: set[str] = set()
        self._relisting = False
        self._verbose = False
        self._listens: dict[str, asyncio.Task[None]] = {}

    async def start(self, installed: Installed | None, era: str, *, sampling: bool, root_allowed: bool) -> None:
        await self.link.open(installed, root_allowed=root_allowed)
        self.link.closed.add_done_callback(self._ended)
        self._observer.opened(self)
        capabilities = {"elicitation": {"form": {}, "url": {}}, "roots": {"listChanged": True}}
        try:
            self._greeting = await handshake.greet(
                self.upstream, era, capabilities | ({"sampling": {}} if sampling else {})
            )
            self.offer = await handshake.describe(self.upstream, self._greeting)
        except Lost as lost:
            self.died_on_probe = lost.status == "crash" and not self.upstream.version and installed is not None
            problem = await self._why_not_started(lost)
            await self.stop("it failed to start", grace=0)
            raise UserError(problem) from None
        except BaseException:
            await asyncio.shield(spawn(self.stop("its start was cancelled", grace=0)))
            raise
        wanted = {f"{kind}ListChanged": True for kind in _CHANGES.values() if self.can(kind, "listChanged")}
        if wanted and self.upstream.version == eras.MODERN:
            self._listens[""] = spawn(self._listen(wanted))

    async def stop(self, reason: str, grace: float = 2) -> None:
        self.stopping = True
        await self.link.close(reason, grace)

    def enter(self, call_id: str) -> None:
        self.calls += 1
        self.link.egress.in_flight.add(call_id)
        if self.link.guard is not None:
            self.link.guard.busy(True)

    def leave(self, call_id: str) -> None:
        self.calls -= 1
        self.used = time.monotonic()
        self.link.egress.in_flight.discard(call_id)
        if self.link.guard is not None:
            self.link.check(replying=True)
            self.link.guard.busy(self.calls > 0)

    def can(self, capability: str, feature: str | None = None) -> bool:
        declared = self.offer.capabilities.get(capability)
        return declared is not None and (feature is None or declared.get(feature) is True)

    def want_logs(self) -> None:
        """A legacy server has one level for all its clients, so it logs everything and each client is filtered for."""
        if not self._verbose and self.upstream.version != eras.MODERN and self.can("logging"):
            self._verbose = True
            self.upstream.send(messages.request("level", "logging/setLevel", {"level": "debug"}))

    async def subscribe(self, uri: str) -> None:
        if self.upstream.version != eras.MODERN:
            await self.upstream.own_request("resources/subscribe", {"uri": uri}, handshake.LIST_TIMEOUT)
        elif uri not in self._listens:
            self._listens[uri] = spawn(self._listen({"resourceSubscriptions": [uri]}))
            await asyncio.sleep(0)
            await self._is_alive()  # A round trip, so that the listen is in place before the next call.

    async def unsubscribe(self, uri: str) -> None:
        if listen := self._listens.pop(uri, None):
            listen.cancel()
        elif self.upstream.version != eras.MODERN:
            with contextlib.suppress(Lost, RpcError):
                await self.upstream.own_request("resources/unsubscribe", {"uri": uri}, handshake.LIST_TIMEOUT)

    def requested(self, message: Json, related: Exchange | None) -> None:
        request_id = message["id"]
        if message["method"] == "ping":
            self.upstream.send(messages.success(request_id, {}))
        elif len(self._questions) >= MAX_QUESTIONS or request_id in self._questions:
            refusal = RpcError(messages.INVALID_REQUEST, f"the id is in use, or {MAX_QUESTIONS} requests are waiting")
            self.upstream.send(messages.failure(request_id, refusal))
        else:
            task = self._questions[request_id] = spawn(self._relay(message, self._addressee(related)))
            task.add_done_callback(lambda _: self._questions.pop(request_id))

    def notified(self, message: Json, related: Exchange | None) -> None:
        method, params = message["method"], message["params"]
        if method == "notifications/progress":
            if related and related.caller and related.caller.progress_token is not None:
                related.caller.notify(method, params | {"progressToken": related.caller.progress_token})
        elif method == "notifications/message":
            self._log(params, self._addressee(related))
        elif method in _CHANGES:
            self._changed.add(_CHANGES[method])
            if not self._relisting and hasattr(self, "offer"):
                self._relisting = True
                spawn(self._relist())
        elif method == "notifications/resources/updated":
            self._observer.updated(self, params)
        elif method == "notifications/cancelled" and messages.is_id(params.get("requestId")):
            if task := self._questions.get(params["requestId"]):
                task.cancel()
        elif method == "notifications/elicitation/complete":
            to = self._addressee(related)
            if to is not None and to.version == eras.LEGACY[-1]:
                to.notify(method, params)

    def abandoned(self, exchange: Exchange, *, timed_out: bool) -> None:
        if exchange.caller is not None:
            self._abandoned.append(exchange.caller.connection)
            spawn(self._after_abandoning(exchange.caller, timed_out))

    def _addressee(self, related: Exchange | None) -> Caller | Connection | None:
        """Whose a message is. On stdio it does not say, so it is one client's only if all calls in flight are."""
        if related is not None:
            return related.caller
        callers = [exchange.caller for exchange in self.upstream.pending.values() if exchange.caller]
        if len({*(caller.connection for caller in callers), *self._abandoned}) > 1:
            return None
        waiting = [caller for caller in callers if caller.reply is not None]
        return (waiting or callers)[-1] if callers else self.owner

    def _log(self, params: Json, to: Caller | Connection | None) -> None:
        log, level = self.upstream.log, params.get("level")
        if log.has_room():
            log.write("log", [messages.encode(params)])
        levels = eras.LOG_LEVELS
        if to is not None and to.log_level and level in levels[levels.index(to.log_level) :]:
            logger = f"{self.server.name}/{params['logger']}" if params.get("logger") else self.server.name
            to.notify("notifications/message", params | {"logger": logger})

    async def _relay(self, message: Json, to: Caller | Connection | None) -> None:
        asked = to.connection if isinstance(to, Caller) else to
        self.upstream.asked.append(asked)
        try:
            response = messages.success(message["id"], await self._observer.answer(self, message, to))
        except RpcError as error:
            response = messages.failure(message["id"], error)
        finally:
            self.upstream.asked.remove(asked)
        for exchange in self.upstream.pending.values():
            if exchange.caller is to:
                exchange.extend(asyncio.get_running_loop().time())
        self.upstream.send(response)

    async def _after_abandoning(self, caller: Caller, timed_out: bool) -> None:
        """Until the server has seen the cancellation, its messages may still be that client's."""
        connection = caller.connection
        alive = await self._is_alive()
        self._abandoned.remove(connection)
        if not any(exchange.caller for exchange in self.upstream.pending.values()):
            for task in self._questions.values():
                task.cancel()
            if timed_out and not alive:
                await self.stop("it stopped answering", grace=0)

    async def _is_alive(self) -> bool:
        method = "server/discover" if self.upstream.version == eras.MODERN else "ping"
        try:
            await self.upstream.own_request(method, {}, ALIVE_TIMEOUT)
        except RpcError:
            return True
        except Lost:
            return False
        return True

    async def _relist(self) -> None:
        try:
            while self._changed:
                changed, self._changed = self._changed, set()
                self.offer = await handshake.describe(self.upstream, self._greeting)
                self._observer.listed(self, changed)
                await asyncio.sleep(RELIST_INTERVAL)
        except Lost as lost:
            self.upstream.log.write("gateway", [f"its lists could not be read again: {lost}".encode()])
        finally:
            self._relisting = False

    async def _listen(self, wanted: Json) -> None:
        delay = 1.0
        while not self.link.closed.done():
            try:
                await self.upstream.own_request("subscriptions/listen", {"notifications": wanted}, math.inf)
            except RpcError:
                return
            except Lost:
                pass
            await asyncio.sleep(delay)
            delay = min(2 * delay, 60)

    async def _why_not_started(self, lost: Lost) -> str:
        name = self.server.name
        if self.link.closed.done():
            problem = str(lost)
        elif self.link.sandbox is None:
            problem = f"{name} did not start: {lost}"
        else:
            problem = self.link.explain(f"{name} did not start: {lost}")
        if self.upstream.noise:
            problem += f"\nIt wrote to stdout what is not MCP: {self.upstream.log.text(self.upstream.noise)[:200]}"
        if (
            self.link.sandbox
            and self.server.manifest.http is None
            and (self.upstream.noise or lost.status == "timeout")
        ):
            problem += "\nIf it serves HTTP and not stdio, say so with `http: {port: PORT}` in its manifest."
        return problem + await self.denials(0)

    async def denials(self, since: float) -> str:
        """The connections that were refused lately, with what would allow them, to put after an error."""
        egress = self.link.egress
        await egress.settle()
        return "".join(f"\n{denial}" for denial in egress.denials(since)[:5])

    def _ended(self, closed: asyncio.Future[str]) -> None:
        what = f"{self.server.name} stopped: {closed.result()}"
        expected = self.stopping or self.link.stale or self.link.sandbox is None
        self.upstream.end(Lost("crash", what if expected else self.link.explain(what)))
        for task in (*self._questions.values(), *self._listens.values()):
            task.cancel()
