"""Holding a call until the person answers.

Calls that are the same in identity, workspace, profiles, tool and arguments share one `Case`:

    open -> refused ---------------> told, and gone
         -> approved -> running -> done -> told, and gone

A case runs at most once, and only while the files are as they were shown. Once a client has been told how it ended,
the same call is a new case.
"""

import asyncio
import contextlib
import copy
import hashlib
import time
import weakref
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from orchestrator.approval import changes, elicitation, evidence, patience, replies, scope
from orchestrator.approval.desk import Desk, new_id
from orchestrator.approval.request import YES, Request, strictest
from orchestrator.audit.approval_records import Asked, Delivered, Scope, Spent
from orchestrator.audit.records import Status
from orchestrator.config import network
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.config.profile import Profile
from orchestrator.config.server import Server
from orchestrator.gateway.asking_hosts import Asker, Hosts, owner_of
from orchestrator.gateway.caller import Caller
from orchestrator.gateway.catalog import Route
from orchestrator.gateway.ephemeral.task import visit_of
from orchestrator.gateway.recorder import PREVIEW, Recorder
from orchestrator.gateway.session import LOCAL, Connection, Session
from orchestrator.gateway.tasks import spawn
from orchestrator.policy.model import Call, Decision, Facts
from orchestrator.protocol import eras, messages
from orchestrator.protocol.messages import Json, RpcError

INSTRUCTIONS = (
    'A risky call is held until the user approves it, which you cannot do for them. If it returns "waiting for '
    'approval", tell the user, then repeat it with exactly the same arguments: it runs at most once. A no is final.'
)
RETRY_SECONDS = 900
"""How long an answer or a result waits for the call to be repeated."""
LOST_SECONDS = 24 * 3600
"""After a restart, a call that was sent longer ago than this is not being retried."""
DETAILS_SECONDS = 5
MAX_OPEN = 200
"""Requests of one identity. No person works through more."""

Outcome = Json | RpcError
Run = Callable[[], Awaitable[tuple[Status, Outcome]]]
Details = Callable[[], Awaitable[list[str]]]
_canonical = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


class Held(NamedTuple):
    status: Status
    outcome: Outcome
    ran: bool = False
    """Whether it was this call's `run` that was started."""


@dataclass(eq=False)
class Case:
    key: str
    request: Request
    fingerprint: str
    running: asyncio.Task[tuple[Status, Outcome]] | None = None
    forms: dict[Connection, asyncio.Task[None]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Attempt:
    """One client request for a case."""

    caller: Caller
    route: Route
    call: Call
    decision: Decision
    facts: Facts
    call_id: str

    def failed(self, status: Status, words: str) -> Held:
        is_tool = self.call.method == "tools/call"
        return Held(status, messages.text_result(words, error=True) if is_tool else RpcError(messages.REFUSED, words))

    async def survey(self) -> tuple[changes.Survey, str]:
        """The files now, and a fingerprint of all that an approval rests on."""
        found = await asyncio.to_thread(changes.survey, self.call, self.facts)
        basis = found.fingerprint, self.decision.rule, self.facts.files, self.call.tool.definition
        return found, hashlib.sha256(ascii(basis).encode()).hexdigest()


class Asking:
    INSTRUCTIONS = INSTRUCTIONS

    def __init__(self, home: Home, recorder: Recorder) -> None:
        self._home, self._recorder = home, recorder
        self.desk = Desk(home, recorder)
        self.on_answer = self.desk.on_answer
        self.owed: dict[str, Case | Spent] = {}
        """Calls that have been sent and whose outcome no client knows. A `Spent` is from before a restart."""
        self._cases: dict[str, Case] = {}
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._hosts = Hosts(self.desk, recorder, home)
        self.desk.on_grants = self._hosts.changed
        self._hosts.changed()
        self._recover()

    @property
    def pending(self) -> int:
        return len(self.desk.open)

    def is_retry(self, caller: Caller, route: Route, call: Call) -> bool:
        """Whether a call that policy allows must still go to `hold`, because it has already been sent."""
        return _key(caller, route, call) in self.owed

    async def hold(
        self,
        caller: Caller,
        route: Route,
        call: Call,
        decision: Decision,
        facts: Facts,
        call_id: str,
        *,
        details: Details,
        run: Run,
    ) -> Held:
        attempt, key = _Attempt(caller, route, call, decision, facts, call_id), _key(caller, route, call)
        begun, on_arrival = time.monotonic(), self._cases.get(key)
        try:
            async with self._turns.setdefault(key, asyncio.Lock()):
                # It may have run, and been told to another retry, while this one waited for its turn.
                case = on_arrival if on_arrival and on_arrival.running else await self._case(key, attempt, details)
        except OSError:
            return attempt.failed("unavailable", f"Nothing was run: {self._recorder.problem}. Tell the user.")
        if case is None:
            return Held(*await run(), ran=True)
        if isinstance(case, Held):
            return case
        form = self._elicit(case, caller)
        try:
            return await self._follow(case, attempt, run, form, begun)
        except asyncio.CancelledError:
            if form:
                form.cancel()
            raise

    def destination_asker(
        self, server: Server, profiles: Callable[[], Sequence[Profile]], workspace: Path | None, identity: str = LOCAL
    ) -> Asker:
        self._hosts.askers.add(asker := Asker(self._hosts, owner_of(identity, server, workspace), profiles))
        return asker

    def host_is_granted(
        self,
        server: Server,
        workspace: Path | None,
        session: Session | None,
        host: str,
        port: int,
        profiles: Sequence[Profile] = (),
    ) -> bool:
        if not self.desk.book.grants or (profiles and not strictest(profiles).hosts):
            return False
        owner = owner_of(session.identity if session else LOCAL, server, workspace)
        return network.find(self._hosts.granted(owner, session.id if session else ""), host, port) is not None

    def ask_about_host(self, caller: Caller, route: Route, call_id: str, host: str, port: int) -> str:
        """Raise a request for a host in a refused call's arguments. Returns a sentence for the refusal, or none."""
        owner = owner_of(caller.session.identity, route.server, caller.session.workspace)
        return self._hosts.ask(owner, route.terms.profiles, host, port, call_id, caller)

    async def close(self) -> None:
        self._hosts.close()
        running = [case.running for case in self._cases.values() if case.running]
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        await self.desk.close()

    def _recover(self) -> None:
        for spent in list(self.desk.book.undelivered.values()):
            self.owed[spent.call_key] = spent
            wait = RETRY_SECONDS if time.time() - spent.ts < LOST_SECONDS else 0
            asyncio.get_running_loop().call_later(wait, self._forget, spent.call_key, spent)

    def _forget(self, key: str, case: Case | Spent) -> None:
        if self._cases.get(key) is case:
            del self._cases[key]
        if self.owed.get(key) is case:
            del self.owed[key]
            self.desk.note(Delivered(time.time(), case.id if isinstance(case, Spent) else case.request.id))

    def _forget_later(self, case: Case) -> None:
        def unless_running() -> None:
            if case.running is running:
                self._forget(case.key, case)

        running = case.running
        asyncio.get_running_loop().call_later(RETRY_SECONDS, unless_running)

    async def _case(self, key: str, attempt: _Attempt, details: Details) -> Case | Held | None:
        """The case that this call belongs to, what to tell it instead, or None if a grant covers it."""
        if isinstance(owed := self.owed.get(key), Spent):
            self._forget(key, owed)
            return attempt.failed("replayed", replies.unknown(owed.id))
        if owed is not None:
            return owed
        case = self._cases.get(key)
        found, fingerprint = await attempt.survey()
        if case is not None:
            if case.running or self._stands(case, fingerprint):
                return case
            self._withdraw(case)
        return await self._open(key, attempt, found, fingerprint, details)

    def _stands(self, case: Case, fingerprint: str) -> bool:
        answered = case.request.answer.result() if case.request.answer.done() else None
        if answered and answered.answer not in YES:
            return answered.channel is not None  # A person's no is passed on. Silence is asked again.
        granted = answered and answered.grant_id
        return case.fingerprint == fingerprint and (
            not granted or any(grant.id == granted for grant in self.desk.book.in_force())
        )

    def _withdraw(self, case: Case) -> None:
        self.desk.end(case.request, "withdrawn", "what it showed has changed")
        self._forget(case.key, case)

    async def _open(
        self, key: str, attempt: _Attempt, found: changes.Survey, fingerprint: str, details: Details
    ) -> Case | Held | None:
        session, settings = attempt.caller.session, strictest(attempt.route.terms.profiles)
        wanted = self._scope(attempt, found)
        if wanted and (grant := self.desk.book.covering(wanted, session.id)):
            self.desk.covered(self._asked(attempt, wanted, attempt.call.tool.qualified), grant)
            return None
        if not settings.channels:
            why = f"the profiles {attempt.route.terms.name} have no approval channel in common. Tell the user."
            return attempt.failed("denied", f"Nothing was run: it needs approval, and {why}")
        if sum(request.asked.identity == session.identity for request in self.desk.open.values()) >= MAX_OPEN:
            return attempt.failed("denied", f"Nothing was run: {MAX_OPEN} requests are unanswered. Tell the user.")
        what, shown = await asyncio.to_thread(
            evidence.describe, attempt.call, attempt.facts, found, await _gathered(details), self._recorder.redactor
        )
        self.desk.put(request := Request(self._asked(attempt, wanted, what), shown, wanted, settings))
        case = self._cases[key] = Case(key, request, fingerprint)
        request.answer.add_done_callback(lambda _: self._forget_later(case))
        return case

    def _scope(self, attempt: _Attempt, found: changes.Survey) -> Scope | None:
        """None if no grant may answer. A grant is journalled, so it cannot name a secret."""
        session, route, decision = attempt.caller.session, attempt.route, attempt.decision
        needs = scope.needs_of(attempt.call, attempt.facts, found.folders)
        if decision.always or any(self._recorder.redactor.log_text(target) != target for _, target in needs):
            return None
        owner = session.identity, session.workspace_text, route.server.name
        return Scope(*owner, decision.rule, needs, route.tool.name, route.terms.name, decision.risk)

    def _asked(self, attempt: _Attempt, wanted: Scope | None, what: str) -> Asked:
        caller, route, decision, redactor = attempt.caller, attempt.route, attempt.decision, self._recorder.redactor
        return Asked(
            ts=time.time(),
            id=new_id(),
            call_id=attempt.call_id,
            kind="call",
            identity=caller.session.identity,
            session=caller.session.id,
            client=caller.client,
            profile=route.terms.name,
            workspace=caller.session.workspace_text,
            server=route.server.name,
            tool=route.tool.name,
            risk=decision.risk,
            rule=decision.rule,
            reason=redactor.log_text(decision.reason, PREVIEW),
            safer=redactor.log_text(decision.instead, PREVIEW),
            scope=scope.described(wanted) if wanted else "",
            what=what,
            shown="",
        )

    def _elicit(self, case: Case, caller: Caller) -> asyncio.Task[None] | None:
        """A legacy client's form outlives the call, so the person can finish reading, and a retry adds no second."""
        request = case.request
        if request.answer.done() or "elicitation" not in request.settings.channels:
            return None
        if eras.missing_capability("elicitation/create", {}, caller.capabilities):
            return None
        modern, form = caller.version == eras.MODERN, case.forms.get(caller.connection)
        if modern or form is None or form.done():
            form = case.forms[caller.connection] = spawn(self._fill_in(request, caller))
            if not modern:  # A modern client cannot be told: the call stays parked until it comes back.
                request.answer.add_done_callback(lambda _: form.cancel())
        return form

    async def _fill_in(self, request: Request, caller: Caller) -> None:
        begun = time.monotonic()
        with contextlib.suppress(RpcError, UserError):
            question = {"method": "elicitation/create", "params": elicitation.form(request)}
            reply = await caller.ask_one(elicitation.KEY, question)
            if said := elicitation.understood(request, reply, time.monotonic() - begun):
                self.desk.answer(request.id, said[0], "elicitation", said[1])

    async def _follow(
        self, case: Case, attempt: _Attempt, run: Run, form: asyncio.Task[None] | None, begun: float
    ) -> Held:
        request, caller = case.request, attempt.caller
        parked = form if caller.version == eras.MODERN else None
        to_answer = patience.for_an_answer(caller.client, request.settings)
        await _first(None if parked else begun + to_answer, request.answer, form)
        if parked:
            begun = time.monotonic()  # Its answers come in a new request, with a new timeout.
        if form and form.done() and request.reaching:
            await _first(begun + to_answer, request.answer)
        if not request.answer.done():
            return attempt.failed("waiting", replies.waiting(request, self._home, declined=bool(form and form.done())))
        ran = await self._start(case, attempt, run)
        if parked and not parked.done():
            await _first(None, parked)  # Until the client is back, it has been told nothing.
            begun = time.monotonic()
        if case.running is None:
            self._forget(case.key, case)
            return attempt.failed("denied", replies.refusal(request, self._recorder.problem))
        await _first(begun + patience.for_a_result(caller.client, request.settings), case.running)
        return self._outcome(case, attempt, ran)._replace(ran=ran)

    async def _start(self, case: Case, attempt: _Attempt, run: Run) -> bool:
        """Whether this attempt is the one that runs."""
        if case.running or case.request.answer.result().answer not in YES:
            return False
        _, fingerprint = await attempt.survey()
        if case.running or self._cases.get(case.key) is not case or not self._stands(case, fingerprint):
            return False
        try:
            self.desk.write(Spent(time.time(), case.request.id, attempt.call_id, case.key))
        except OSError:
            return False
        self.owed[case.key] = case
        case.running = spawn(_awaited(run))
        case.running.add_done_callback(lambda _: self._forget_later(case))
        return True

    def _outcome(self, case: Case, attempt: _Attempt, ran: bool) -> Held:
        running, request_id = case.running, case.request.id
        assert running is not None
        if not running.done():
            return attempt.failed("waiting", replies.still_running(request_id))
        if running.cancelled():  # The daemon is stopping, so the client may never read this.
            return attempt.failed("interrupted", replies.unknown(request_id))
        self._forget(case.key, case)
        if running.exception():
            return attempt.failed("error", replies.unknown(request_id))
        status, outcome = running.result()
        outcome = outcome if isinstance(outcome, RpcError) else copy.deepcopy(outcome)  # Each era changes its own.
        if not ran and isinstance(outcome, dict) and type(outcome.get("content")) is list:
            outcome["content"].append({"type": "text", "text": replies.stored(request_id)})
        return Held(status if ran else "replayed", outcome)


def _key(caller: Caller, route: Route, call: Call) -> str:
    session, task = caller.session, visit_of(caller).task
    arguments = call.arguments if call.method == "tools/call" else call.arguments | {"_meta": None}
    same = session.identity, ascii(session.workspace_text), route.terms.name, route.tool.qualified, arguments
    return hashlib.sha256(_canonical((*same, task.id) if task else same)).hexdigest()


async def _awaited(run: Run) -> tuple[Status, Outcome]:
    return await run()


async def _gathered(details: Details) -> list[str]:
    try:
        async with asyncio.timeout(DETAILS_SECONDS):
            return await details()
    except (TimeoutError, RpcError, UserError):
        return ["No preview could be made."]


async def _first(deadline: float | None, *futures: asyncio.Future[Any] | None) -> None:
    """Until one is done. Being cancelled cancels none of them."""
    timeout = None if deadline is None or deadline == float("inf") else max(deadline - time.monotonic(), 0)
    await asyncio.wait(filter(None, futures), timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
