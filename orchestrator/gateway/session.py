"""A client as the gateway knows it: the session that calls belong to, and the connection that they arrive on."""

import asyncio
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from orchestrator.gateway.judge import SessionState
from orchestrator.protocol import messages
from orchestrator.protocol.messages import Id, Json, RpcError

if TYPE_CHECKING:
    from orchestrator.gateway.caller import Caller

LOCAL = "local"
"""The identity of the user who runs the daemon."""


def gone() -> RpcError:
    return RpcError(messages.INTERNAL_ERROR, "the client has gone")


class Session:
    """One `connect` process, one legacy HTTP session, or all sessionless HTTP calls with one token and workspace."""

    def __init__(
        self, workspace: Path | None, *, session_id: str = "", profile: str | None = None, search: bool = False
    ) -> None:
        self.id = session_id or os.urandom(8).hex()
        self.identity = LOCAL
        self.profile = profile
        """One that calls must pass as well as the daemon's."""
        self.search = search
        self.state = SessionState()
        self.resource_owners: dict[str, set[str]] = {}
        """For each URI that this session was told of, the servers that told it."""
        self.set_workspace(workspace)

    def set_workspace(self, workspace: Path | None) -> None:
        self.workspace = workspace
        self.workspace_text = str(workspace) if workspace else None


class Reply(Protocol):
    """The way back to a client for one of its requests."""

    def send(self, data: bytes) -> None:
        """A notification or a request that belongs with it."""

    def finish(self, data: bytes | None, code: int = 0) -> None:
        """The response, with its error code if it has one. None after a cancellation."""


class Connection:
    """The protocol state of one client. A sessionless HTTP request is a connection of its own, with no `push`."""

    def __init__(
        self,
        session: Session,
        push: Callable[[bytes], None] | None,
        scrub: Callable[[bytes], bytes],
        *,
        workspace_is_given: bool = False,
    ) -> None:
        self.session = session
        self.scrub = scrub
        """Removes known secrets from a message."""
        self.push = push
        """Sends what belongs to no request."""
        self.version: str | None = None
        """Set by `initialize`. Modern requests each carry their own."""
        self.capabilities: Json = {}
        self.client = "unknown"
        self.log_level: str | None = "info"
        self.subscribed: list[str] = []
        self.own_workspace = session.workspace
        """The one that holds while the client names no root."""
        self.workspace_is_given = workspace_is_given
        self.workspace_is_settled = workspace_is_given
        self.settling = asyncio.Lock()
        self.callers: dict[Id, Caller] = {}
        """Its requests in flight."""
        self.on_change: Callable[[], None] = lambda: None
        """Called when what `saved` returns has changed."""
        self.has_hung_up = False
        self._questions: dict[Id, asyncio.Future[Json]] = {}
        self._ids = (f"q{os.urandom(3).hex()}-{n}" for n in itertools.count(1))

    def saved(self) -> Json:
        """What a later daemon needs to carry on without a second handshake."""
        return {name: getattr(self, name) for name in ("version", "capabilities", "client", "log_level", "subscribed")}

    def restore(self, saved: Json) -> None:
        for name in self.saved().keys() & saved.keys():
            setattr(self, name, saved[name])

    def notify(self, method: str, params: Json) -> None:
        """Tell a legacy client something that belongs to no request."""
        if self.push is not None and self.version is not None:
            self.push(self.scrub(messages.encode(messages.notification(method, params))))

    async def ask(self, method: str, params: Json, send: Callable[[bytes], None]) -> Json:
        """Send a legacy client a request. Raises RpcError with its error."""
        if self.has_hung_up:
            raise gone()
        request_id = next(self._ids)
        answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._questions[request_id] = answer
        send(self.scrub(messages.encode(messages.request(request_id, method, params))))
        try:
            return await answer
        except asyncio.CancelledError:
            send(messages.encode(messages.notification("notifications/cancelled", {"requestId": request_id})))
            raise
        finally:
            del self._questions[request_id]

    def answered(self, response: Json) -> bool:
        """Take a client's response. False if it answers nothing that was asked."""
        answer = self._questions.get(response.get("id", ""))
        if answer is None or answer.done():
            return False
        if "error" in response:
            answer.set_exception(RpcError.relayed(response["error"]))
        else:
            answer.set_result(response["result"])
        return True

    def hang_up(self) -> None:
        self.has_hung_up = True
        for request_id in list(self._questions):
            self.answered(messages.failure(request_id, gone()))
