"""The one MCP endpoint. Transports hand it each client's messages, and it sees that every request is answered."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from orchestrator.audit.records import Status
from orchestrator.config.errors import UserError
from orchestrator.config.loader import Config
from orchestrator.config.profile import Profile
from orchestrator.config.settings import Settings
from orchestrator.gateway.caller import Caller, Parking, client_name
from orchestrator.gateway.ephemeral.keeper import Tasks
from orchestrator.gateway.fleet import Fleet
from orchestrator.gateway.host import Host
from orchestrator.gateway.instance import Instance
from orchestrator.gateway.pages import Pages
from orchestrator.gateway.pipeline import Pipeline
from orchestrator.gateway.router import Router
from orchestrator.gateway.services import Services
from orchestrator.gateway.session import Connection, Reply, Session
from orchestrator.gateway.tasks import spawn
from orchestrator.policy.model import Decision
from orchestrator.protocol import eras, messages
from orchestrator.protocol.framing import Oversized
from orchestrator.protocol.messages import Id, Json, RpcError, encode

MAX_IN_FLIGHT = 1024
"""Requests on one connection."""
MAX_BATCH = 256
_ANSWERED = Decision("L1", "allow", "gateway", "the gateway answers this itself")


class Gateway:
    def __init__(self, host: Host, settings: Settings, config: Config) -> None:
        self.settings, self._recorder = settings, host.recorder
        self._services = services = Services(host.home, host.recorder)
        self.gate, self.asking = services.gate, services.asking
        self.history, self.memory = services.history, services.memory
        self.fleet = Fleet(host, settings, config, self)
        self.tasks = Tasks(self.fleet, services.asking)
        self._pages = Pages(host.home.state)
        self._pipeline = Pipeline(services, self.fleet, self._pages)
        self.router = Router(self.fleet, services, self._pipeline, self._pages, self.tasks)
        self._subscriptions = self.router.subscriptions
        self._parking = Parking()
        self._serving: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()
        self.fleet.on_change = self._subscriptions.changed

    @property
    def clients(self) -> int:
        return len(self._subscriptions.connections)

    def connect(
        self, session: Session, push: Callable[[bytes], None] | None, *, workspace_is_given: bool = False
    ) -> Connection:
        connection = Connection(session, push, self._scrub, workspace_is_given=workspace_is_given)
        if push is not None:
            self._subscriptions.connections[connection] = {}
        return connection

    def hang_up(self, connection: Connection) -> None:
        """The client will send no more, so nothing may go on waiting for it."""
        self._subscriptions.close(connection)
        self._parking.abandon(connection)
        connection.hang_up()

    def disconnect(self, connection: Connection) -> None:
        self.hang_up(connection)
        for caller in list(connection.callers.values()):
            caller.cancel()
        self._subscriptions.disconnect(connection)
        self.gate.close_session(connection.session)
        self.tasks.disconnect(connection)
        self._pages.forget(connection.session.id)
        spawn(self.fleet.pool.stop(lambda key: key.session == connection.session.id, "its client has gone"))

    async def close(self) -> None:
        self._subscriptions.close()
        self._parking.abandon(None)
        await asyncio.gather(self.tasks.close(), self.fleet.close())
        if self._serving:
            await asyncio.wait(self._serving, timeout=1)
        for task in self._serving:
            task.cancel()
        await asyncio.gather(*self._serving, return_exceptions=True)
        await self._services.close()

    def receive(self, connection: Connection, data: bytes, reply: Reply) -> None:
        """One JSON text. `reply.finish` is called exactly once."""
        try:
            if type(data) is Oversized:
                raise messages.too_large()
            value = messages.decode(data)
        except RpcError as error:
            self.reject(connection, data, error, reply)
        else:
            self.handle(connection, value, reply)

    def reject(self, connection: Connection, data: bytes, error: RpcError, reply: Reply) -> None:
        """A text that cannot be parsed. If it was an answer, the question fails."""
        found = messages.salvage_id(data)
        if b'"method"' not in data[: messages.EDGE] and connection.answered(messages.failure(found, error)):
            found = None
        self.refuse(connection, found, "(unreadable)", error, reply)

    def handle(self, connection: Connection, message: Any, reply: Reply) -> None:
        """One parsed JSON text."""
        if type(message) is list and connection.version == eras.BATCHING and 0 < len(message) <= MAX_BATCH:
            batch = _Batch(reply, len(message))
            for member in message:
                self.handle(connection, member if type(member) is dict else None, batch)
            return
        try:
            messages.check(message)
            if "method" not in message:
                connection.answered(message)
                reply.finish(None)
            elif "id" not in message:
                self._notified(connection, message["method"], message["params"])
                reply.finish(None)
            else:
                self._requested(connection, message, reply)
        except RpcError as error:
            request_id, method = messages.id_of(message), message.get("method") if type(message) is dict else None
            if request_id in connection.callers or (
                method is None and connection.answered(messages.failure(request_id, error))
            ):
                request_id = None  # Under its id, the error would pass for the answer to another request.
            self.refuse(connection, request_id, method if type(method) is str else "(unreadable)", error, reply)

    def _requested(self, connection: Connection, message: Json, reply: Reply) -> None:
        method, params = message["method"], message["params"]
        if message["id"] in connection.callers:
            raise RpcError(messages.INVALID_REQUEST, f"the id {message['id']!r:.60} belongs to a request in flight")
        if len(connection.callers) >= MAX_IN_FLIGHT:
            raise RpcError(messages.INVALID_REQUEST, f"{MAX_IN_FLIGHT} requests are in flight; wait for some")
        if method in ("initialize", "ping") and connection.push is not None and not eras.is_modern(params):
            self._greet(connection, message, reply)
        elif "requestState" in params:
            self._parking.resume(connection, message, reply)
        else:
            caller = Caller(connection, message, reply, self._parking)
            caller.task = self._loop.create_task(self._serve(caller))
            self._serving.add(caller.task)

    def _greet(self, connection: Connection, message: Json, reply: Reply) -> None:
        """Answered at once, since the next message may depend on it."""
        begun, params, result = time.perf_counter(), message["params"], {}
        if message["method"] == "initialize":
            asked, capabilities = params.get("protocolVersion"), params.get("capabilities", {})
            if type(asked) is not str or type(capabilities) is not dict:
                raise RpcError(messages.INVALID_PARAMS, "initialize takes protocolVersion and capabilities")
            connection.version = asked if asked in eras.LEGACY else eras.LEGACY[-1]
            connection.capabilities, connection.client = capabilities, client_name(params.get("clientInfo"))
            connection.on_change()
            introduction = self.router.introduction(connection.session)
            result = {"protocolVersion": connection.version, "serverInfo": eras.IDENTITY, **introduction}
        self._record(connection.session, connection.client, message["method"], params, begun, "ok", "")
        reply.finish(self._scrub(encode(messages.success(message["id"], result))))

    def _notified(self, connection: Connection, method: str, params: Json) -> None:
        if method == "notifications/cancelled" and messages.is_id(params.get("requestId")):
            if caller := connection.callers.get(params["requestId"]):
                caller.cancel()
        elif method == "notifications/roots/list_changed":
            connection.workspace_is_settled = connection.workspace_is_given
            for instance in self.fleet.pool.instances():
                if instance.owner is connection and instance.upstream.version != eras.MODERN:
                    instance.upstream.send(messages.notification(method, {}))

    async def _serve(self, caller: Caller) -> None:
        begun = time.perf_counter()
        try:
            try:
                routed = self.router.at_once(caller) or await self.router.route(caller)
            except (RpcError, UserError, asyncio.CancelledError) as error:
                self._fail(caller, begun, error)
                return
            if isinstance(routed, tuple):
                await self._pipeline.call(caller, *routed)
            else:
                self._answer(caller, begun, routed)
        except Exception:
            logging.getLogger("orchestrator").exception("internal error in %s", caller.method[:100])
            text = "The orchestrator failed, and the call's outcome is unknown. See `orchestrator logs`."
            caller.finish(RpcError(messages.INTERNAL_ERROR, text))
        finally:
            self._serving.discard(caller.task)

    def _answer(self, caller: Caller, begun: float, result: Json) -> None:
        """With the gateway's own result."""
        data = caller.encoded(result)
        status: Status = "tool_error" if result.get("isError") else "ok"
        text = data[:8000].decode(errors="ignore")
        self._record(caller.session, caller.client, caller.method, caller.params, begun, status, text)
        caller.finish(msgspec.Raw(data))

    def _fail(self, caller: Caller, begun: float, error: BaseException) -> None:
        """A request that ended before it had a route."""
        refusal = error if isinstance(error, RpcError) else RpcError(messages.INTERNAL_ERROR, str(error))
        status: Status = "invalid_arguments" if refusal.code == messages.INVALID_PARAMS else "error"
        status = "cancelled" if isinstance(error, asyncio.CancelledError) else status
        self._record(caller.session, caller.client, caller.method, caller.params, begun, status, str(error))
        caller.finish(eras.error_for(caller.version, "", refusal))

    def refuse(self, connection: Connection, request_id: Id | None, method: str, error: RpcError, reply: Reply) -> None:
        self._record(connection.session, connection.client, method, {}, time.perf_counter(), "error", str(error))
        reply.finish(self._scrub(encode(messages.failure(request_id, error))), error.code)

    def _record(
        self, session: Session, client: str, method: str, params: Json, begun: float, status: Status, text: str
    ) -> None:
        """A request that reached no server. It is answered even if unrecorded, so that clients can connect."""
        recorder = self._recorder
        failed = status in ("error", "invalid_arguments")
        decision = Decision("L1", "deny", "protocol", text) if failed else _ANSWERED
        tool = recorder.redactor.log_text(str(params.get("name")), 200) if method == "tools/call" else None
        params = params.get("arguments") or {} if tool else {k: v for k, v in params.items() if k != "_meta"}
        target, encoded = (None, recorder.redactor.log_text(method, 100), tool), encode(params)
        profile = "+".join(dict.fromkeys(filter(None, (self.settings.profile, session.profile))))
        with contextlib.suppress(OSError):
            call_id = recorder.started(session, client, profile, target, params, encoded, decision)
            recorder.ended(call_id, status, begun, text, (len(encoded), len(text)))

    def _scrub(self, data: bytes) -> bytes:
        return self._recorder.redactor.scrub(data)

    async def answer(self, instance: Instance, request: Json, to: Caller | Connection | None) -> Json:
        terms = self.fleet.catalog(to.session if to else Session(None)).terms.get(instance.server.name)
        if terms is None:
            raise RpcError(messages.INTERNAL_ERROR, "the server has been removed")
        return await self._pipeline.questions.pushed(terms, request, to)

    def opened(self, instance: Instance) -> None:
        name, link = instance.server.name, instance.link

        def profiles() -> Sequence[Profile]:
            session = instance.owner.session if instance.owner else Session(None)
            terms = self.fleet.catalog(session).terms.get(name)
            return terms.profiles if terms else [self.fleet.config.profile(self.settings.profile)]

        if instance.server.manifest.lifetime != "task":  # A spare has no network, not even what was granted.
            link.egress.set_asker(self.asking.destination_asker(instance.server, profiles, instance.workspace))
        if link.writable:
            self.history.warm(link.writable, link.meter.read)
            link.closed.add_done_callback(lambda _: self.history.cool(link.writable, link.meter.read))

    def listed(self, instance: Instance, changed: set[str]) -> None:
        if instance in self.fleet.pool.instances(instance.server.name) and not self.fleet.observe(instance):
            self._subscriptions.changed(frozenset(changed))

    def updated(self, instance: Instance, params: Json) -> None:
        self._subscriptions.updated(instance, params)


class _Batch:
    """Gathers the responses to a batch into one array."""

    def __init__(self, reply: Reply, size: int) -> None:
        self._reply, self._left = reply, size
        self._responses: list[bytes] = []

    def send(self, data: bytes) -> None:
        self._reply.send(data)

    def finish(self, data: bytes | None, code: int = 0) -> None:
        self._responses += [data] if data else []
        self._left -= 1
        if not self._left:
            self._reply.finish(b"[%b]" % b",".join(self._responses) if self._responses else None)
