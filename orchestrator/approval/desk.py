"""The open requests. Every channel's answer comes here, and the first one wins."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Protocol

from orchestrator.approval import text
from orchestrator.approval.book import open_book
from orchestrator.approval.desktop import Desktop
from orchestrator.approval.request import HOST_ONCE_SECONDS, SESSION_SECONDS, Request
from orchestrator.approval.webhook import Webhooks
from orchestrator.audit.approval_records import Answer, Answered, Asked, Choice, Granted, Revoked
from orchestrator.audit.records import Record
from orchestrator.audit.redaction import Redactor
from orchestrator.config.approval import Channel
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home

MAX_REASON = 2000


class Log(Protocol):
    redactor: Redactor

    @property
    def secrets(self) -> Mapping[str, str]: ...
    def append(self, record: Record) -> None: ...
    def append_eventually(self, record: Record) -> bool: ...
    def event(self, kind: str, server: str | None, detail: str, *, notice: bool = False) -> None: ...


def new_id() -> str:
    """Short enough to type. It starts with a letter, so that nothing takes it for a number."""
    return f"a{os.urandom(4).hex()}"


class Desk:
    def __init__(self, home: Home, log: Log) -> None:
        self._log = log
        self._checkpoint = open_book(home)
        self.book = self._checkpoint.state
        self.open: dict[str, Request] = {}
        self.on_answer: list[Callable[[Asked, Answered], None]] = []
        self.on_grants: Callable[[], None] = lambda: None
        self._desktop, self._webhooks = Desktop(), Webhooks()
        self._tasks: set[asyncio.Task[None]] = set()
        for lost in list(self.book.unanswered):
            self.note(Answered(time.time(), lost, "withdrawn", None, "the daemon stopped"))

    def write(self, record: Record) -> None:
        """For what must not happen unrecorded. Raises OSError."""
        self._log.append(record)
        self.book.apply(record)

    def note(self, record: Record) -> None:
        self._log.append_eventually(record)
        self.book.apply(record)

    def put(self, request: Request) -> None:
        """Open a request on the channels that need no client. Raises OSError."""
        request.approved_before = self.book.approvals.get(request.asked.scope, 0)
        request.asked.shown = request.shown
        self.write(request.asked)
        self.open[request.id] = request
        settings = request.settings
        timer = asyncio.get_running_loop().call_later(settings.expire, self.end, request, "expired")
        request.answer.add_done_callback(lambda _: timer.cancel())
        if "desktop" in settings.channels and (program := self._desktop.program()):
            self._reach(request, "desktop", self._desktop.ask(program, request, self._answerer(request, "desktop")))
        if "webhook" in settings.channels and settings.webhook:
            answer = self._answerer(request, "webhook")
            self._reach(request, "webhook", self._webhooks.ask(settings.webhook, self._log.secrets, request, answer))

    def covered(self, asked: Asked, grant: Granted) -> None:
        """Record that a grant answered. Raises OSError."""
        self.write(asked)
        self.note(Answered(time.time(), asked.id, "grant", None, "", grant.id))

    def answer(
        self, request_id: str, choice: Choice, channel: Channel, reason: str = "", seconds: float | None = None
    ) -> Granted | None:
        """The person's answer, and the grant that it makes. Raises UserError, and then the request stays open."""
        request = self._taking(request_id, choice, channel)
        grant = self._grant_for(request, choice, seconds)
        words = self._log.redactor.log_text(reason.strip(), MAX_REASON)
        answered = Answered(time.time(), request.id, choice, channel, words, grant.id if grant else None)
        try:
            if grant:
                self.write(grant)
            self.write(answered)
        except OSError as error:
            raise UserError(f"The answer is not taken: the journal cannot be written ({error.strerror}).") from None
        self._settle(request, answered)
        if grant:
            self._spread(grant)
        return grant

    def end(self, request: Request, answer: Answer, why: str = "", grant_id: str | None = None) -> None:
        """Close a request that no person has answered."""
        if not request.answer.done():
            self.note(answered := Answered(time.time(), request.id, answer, None, why, grant_id))
            self._settle(request, answered)

    def revoke(self, grant_id: str) -> None:
        if grant_id not in self.book.grants:
            raise UserError(f"There is no grant {grant_id!r}. `orchestrator grants` lists them.")
        self.note(Revoked(time.time(), grant_id))
        self.on_grants()

    async def close(self) -> None:
        for request in list(self.open.values()):
            self.end(request, "withdrawn", "the daemon stopped")
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._webhooks.close()
        self._checkpoint.save()

    def _taking(self, request_id: str, choice: Choice, channel: Channel) -> Request:
        request = self.open.get(request_id)
        if request is None:
            raise UserError(
                f"No request {request_id!r} is open: it was answered, it expired, or the daemon has restarted. "
                "`orchestrator approvals` lists those that are."
            )
        if channel not in request.settings.channels and choice != "no":
            counted = ", ".join(request.settings.channels)
            raise UserError(f"The profile {request.asked.profile} takes a yes only through: {counted}.")
        if choice not in request.choices:
            why = "has no safer way" if choice == "safer" else "asks every time, so no grant can cover it"
            raise UserError(f"{request_id} {why}. Its answers are: {', '.join(request.choices)}.")
        return request

    def _grant_for(self, request: Request, choice: Choice, seconds: float | None) -> Granted | None:
        is_host = request.asked.kind == "host"
        lasting = {"session": SESSION_SECONDS, "always": seconds or request.settings.grant_for}
        lasting |= {"once": HOST_ONCE_SECONDS} if is_host else {}
        if request.scope is None or choice not in lasting:
            return None
        now, session = time.time(), request.asked.session if choice == "session" else None
        grant_id = f"g{new_id()[1:]}"
        return Granted(
            now, grant_id, request.id, choice, session, now + lasting[choice], request.asked.scope, request.scope
        )

    def _spread(self, grant: Granted) -> None:
        for other in list(self.open.values()):
            if other.scope and self.book.covering(other.scope, other.asked.session) is grant:
                self.end(other, "grant", grant_id=grant.id)
        self.on_grants()

    def _settle(self, request: Request, answered: Answered) -> None:
        del self.open[request.id]
        request.answer.set_result(answered)
        for listener in self.on_answer:
            asyncio.get_running_loop().call_soon(listener, request.asked, answered)

    def _answerer(self, request: Request, channel: Channel) -> Callable[[Choice, str], object]:
        return lambda choice, reason: self.answer(request.id, choice, channel, reason)

    def _reach(self, request: Request, channel: Channel, asking: Coroutine[Any, Any, None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            request.reaching.discard(channel)
            with contextlib.suppress(asyncio.CancelledError):
                if isinstance(error := task.exception(), UserError | OSError):
                    problem = f"{request.id} could not be asked by {channel}: {text.line(str(error))}"
                    self._log.event("approval", request.asked.server, problem, notice=True)
                elif error:
                    logging.getLogger("orchestrator").error("internal error", exc_info=error)

        request.reaching.add(channel)
        self._tasks.add(task := asyncio.create_task(asking))
        task.add_done_callback(ended)
        request.answer.add_done_callback(lambda _: task.cancel())
