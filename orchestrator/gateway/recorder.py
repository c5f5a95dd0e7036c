"""The gateway's way into the journal: everything from outside is redacted here."""

import asyncio
import itertools
import logging
import os
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from orchestrator.audit.journal import Journal
from orchestrator.audit.records import CallEnded, CallStarted, EgressEvent, Event, Record, Status
from orchestrator.audit.redaction import Redactor
from orchestrator.gateway.session import Session
from orchestrator.policy.model import NO_FACTS, Decision, Facts
from orchestrator.protocol.messages import encode

PREVIEW = 1000
"""Characters of a result that the log keeps."""
BYTES_PER_TOKEN = 4
_EMPTY, _NULL = msgspec.Raw(b"{}"), msgspec.Raw(b"null")

log = logging.getLogger("orchestrator")


class Recorder:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.redactor = Redactor({})
        self._last_reason = "", ""
        self.secrets: Mapping[str, str] = {}
        self.problem: str | None = None
        """Why the journal cannot be written, while it cannot."""
        self.notices: deque[str] = deque(maxlen=20)
        """What the person should know about, for `status`."""
        self.on_notice: Callable[[str], None] = lambda line: None
        self._learnt: deque[str] = deque(maxlen=64)
        self._owed: deque[Record] = deque(maxlen=100_000)
        self._held: list[Record] = []
        self._waiting: list[asyncio.Future[bool]] = []
        self._prefix = os.urandom(5).hex()
        self._numbers = itertools.count(1)

    def set_secrets(self, secrets: Mapping[str, str]) -> None:
        """A value that is replaced stays redacted, since a running server still holds it."""
        self._learnt.extend(set(self.secrets.values()) - set(secrets.values()))
        self.secrets, self._last_reason = secrets, ("", "")
        self.redactor = Redactor({f"token-{n}": value for n, value in enumerate(self._learnt, 1)} | dict(secrets))

    def learn_secret(self, value: str) -> None:
        if value not in self._learnt:
            self._learnt.append(value)
            self.set_secrets(self.secrets)

    def append(self, *records: Record) -> None:
        """Write records, after any that are held or owed. Raises OSError."""
        if self._held:
            self._write_held()
        try:
            while self._owed:
                self.journal.append(self._owed[0])
                self._owed.popleft()
            self.journal.append(*records)
        except OSError as error:
            self.problem = f"the audit journal cannot be written ({error.strerror})"
            raise
        self.problem = None

    def written(self) -> asyncio.Future[bool]:
        """Whether the record that has just been held is in the journal. Await this before acting on it."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._write_held)
        self._waiting.append(waiter := loop.create_future())
        return waiter

    def _write_held(self) -> None:
        """Calls that arrive together share one write, which is a sixth of what a call costs."""
        records, waiting, self._held, self._waiting = self._held, self._waiting, [], []
        is_written = True
        try:
            if records:
                self.append(*records)
        except OSError:
            is_written = False
            self._owed.extend(record for record in records if type(record) is CallEnded)
        for waiter in waiting:
            if not waiter.done():
                waiter.set_result(is_written)

    def append_eventually(self, record: Record) -> bool:
        """For what has already happened. False if it is owed, and then no call starts until it is written."""
        try:
            self.append(record)
        except OSError:
            self._owed.append(record)
            return False
        return True

    def started(
        self,
        session: Session,
        client: str,
        profile: str,
        target: tuple[str | None, str, str | None],
        arguments: Any,
        encoded: bytes,
        decision: Decision,
        facts: Facts = NO_FACTS,
        hold: bool = False,
    ) -> str:
        """Record a request for (server, method, tool) and return its id. Raises OSError. See `written` for `hold`."""
        call_id = self.new_id()
        redactor = self.redactor
        server, method, tool = target
        known = _EMPTY if facts == NO_FACTS else self._json(msgspec.to_builtins(facts))
        (self._held.append if hold else self.append)(
            CallStarted(
                time.time(),
                call_id,
                session.identity,
                session.id,
                client,
                profile,
                session.workspace_text,
                server,
                method,
                tool,
                msgspec.Raw(redactor.log_json(arguments, encoded)),
                known,
                decision.risk,
                decision.verdict,
                decision.rule,
                self._reason(decision.reason),
                _NULL if decision.arguments is None else self._json(decision.arguments),
            )
        )
        return call_id

    def ended(
        self,
        call_id: str,
        status: Status,
        begun: float,
        text: str,
        sizes: tuple[int, int],
        sandbox: str | None = None,
        hold: bool = False,
    ) -> bool:
        """Record an outcome, with the sizes of the arguments and the result. False if it could not be written yet."""
        duration = int((time.perf_counter() - begun) * 1e6) / 1000
        preview = self.redactor.log_text(text, PREVIEW)
        tokens = (sizes[0] + sizes[1]) // BYTES_PER_TOKEN + 1
        record = CallEnded(time.time(), call_id, status, duration, preview, sizes[1], tokens, sandbox)
        if hold:
            self._held.append(record)
        return not hold and self.append_eventually(record)

    def refused_destination(self, call_id: str, server: str, host: str, port: int, reason: str) -> None:
        """A connection that policy stopped while it was still a URL in a call's arguments."""
        host, reason = self.redactor.log_text(host, 255), self.redactor.log_text(reason, PREVIEW)
        self.append_eventually(
            EgressEvent(time.time(), self.new_id(), server, None, call_id, "http", host, port, "deny", reason, 1, 1)
        )

    def event(self, kind: str, server: str | None, detail: str, *, notice: bool = False) -> None:
        detail = self.redactor.log_text(detail, 4 * PREVIEW)
        line = f"{server}: {detail}" if server else detail
        log.log(logging.WARNING if notice else logging.INFO, "%s", line)
        if notice:
            self.notices.append(f"{time.strftime('%H:%M:%S')} {line}")
            self.on_notice(line)
        self.append_eventually(Event(time.time(), kind, server, detail))

    def new_id(self) -> str:
        return f"{self._prefix}-{next(self._numbers)}"

    def _reason(self, reason: str) -> str:
        """Call after call has the same."""
        if reason != self._last_reason[0]:
            self._last_reason = reason, self.redactor.log_text(reason, PREVIEW)
        return self._last_reason[1]

    def _json(self, value: Any) -> msgspec.Raw:
        return msgspec.Raw(self.redactor.log_json(value, encode(value)))
