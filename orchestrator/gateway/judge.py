"""The gate's one impure step: gather the facts that a call needs, then decide."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace

from orchestrator.audit.records import Status
from orchestrator.audit.redaction import Redactor
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.config.profile import Profile
from orchestrator.config.rules import RateLimit
from orchestrator.config.server import Server
from orchestrator.gateway.context import breakers, goals, taint
from orchestrator.gateway.context.seen import MAX_PAGE, Seen
from orchestrator.gateway.context.state import SessionState as SessionState
from orchestrator.gateway.context.state import Store
from orchestrator.gateway.context.work import History, Inspection
from orchestrator.gateway.places import locate
from orchestrator.gateway.remote import logins
from orchestrator.policy.context import touches_work
from orchestrator.policy.decide import decide_rewritten
from orchestrator.policy.memories import Recalled
from orchestrator.policy.model import Call, Decision, Facts
from orchestrator.policy.rules import plan, rewritten
from orchestrator.policy.situation import Files, Goal, Review
from orchestrator.protocol import eras
from orchestrator.protocol.messages import Json, RpcError, encode, text_result

if TYPE_CHECKING:
    from orchestrator.gateway.session import Session

_RETRIES = ("waiting", "replayed")
_NEVER_SENT = ("denied", "invalid_arguments", "unavailable")
_SHORT_RESULT = 600
"""A failed login that is not marked as an error takes a line or two. A page about failed logins takes more."""

HostIsGranted = Callable[[Server, Path | None, "Session", str, int, Sequence[Profile]], bool]


class Memories(Protocol):
    def matching(self, call: Call, facts: Facts, workspace: Path | None, session_id: str) -> tuple[Recalled, ...]: ...


class Rates:
    """How much of each rate limit is used. One per daemon, kept across reloads.

    Each is a bucket of `calls` tokens that refills evenly over `per`.
    """

    def __init__(self) -> None:
        self._buckets: dict[tuple[str, str], tuple[float, float]] = {}

    def take(self, server: str, limits: dict[str, RateLimit], now: float) -> dict[str, float]:
        """Count a call against all the limits, or else against none, and return the waits of those used up."""
        used, waits = {}, {}
        for name, limit in limits.items():
            before, then = self._buckets.get((server, name), (0.0, now))
            rate = limit.calls / limit.per
            level = max(0.0, min(before, limit.calls) - (now - then) * rate) + 1
            used[server, name] = level, now
            if level > limit.calls:
                waits[name] = (level - limit.calls) / rate
        if not waits:
            self._buckets.update(used)
        return waits

    def apply(
        self, call: Call, rewrites: tuple[str, ...], facts: Facts, profiles: Sequence[Profile], now: float
    ) -> Decision:
        """Decide, and count the call unless it is denied."""
        decision = decide_rewritten(call, rewrites, facts, profiles)
        if decision.verdict != "deny":
            limits: dict[str, RateLimit] = {}
            for profile in profiles:
                limits |= plan(call, profile).limits[decision.risk]
            if limits and (waits := self.take(call.tool.server.name, limits, now)):
                facts.waits = waits
                return decide_rewritten(call, rewrites, facts, profiles)
        return decision


class Gate:
    """One per daemon. A call must pass every one of its profiles: the strictest verdict wins."""

    GOAL_TOOL = goals.TOOL

    def __init__(
        self,
        home: Home,
        redactor: Callable[[], Redactor],
        history: History | None = None,
        memories: Memories | None = None,
        host_is_granted: HostIsGranted | None = None,
    ) -> None:
        self._home, self._redactor = home, redactor
        self.history, self.memories, self.host_is_granted = history, memories, host_is_granted
        self._rates, self._breakers, self._store = Rates(), breakers.Breakers(), Store(home)

    async def judge(
        self, call: Call, encoded: bytes, profiles: Sequence[Profile], session: "Session"
    ) -> tuple[Decision, Facts]:
        """`encoded` is the arguments' JSON. This suspends only to look at files or to ask a reviewer."""
        call, rewrites = rewritten(call, profiles)
        facts = self._gather(call, encode(call.arguments) if rewrites else encoded, profiles, session)
        slow = facts.paths and touches_work(call, facts)
        for profile in profiles:
            slow = slow or profile.reviewer is not None
        if slow:
            await self._gather_slowly(call, facts, profiles, session)
        return self._rates.apply(call, rewrites, facts, profiles, time.monotonic()), facts

    def rehearse(self, call: Call, profiles: Sequence[Profile], session: "Session") -> tuple[Decision, Facts]:
        """`judge` for a call that will not be made. It blocks, counts against no limit and asks no reviewer."""
        call, rewrites = rewritten(call, profiles)
        facts = self._gather(call, encode(call.arguments), profiles, session)
        if touches_work(call, facts):
            facts.files = self._inspect(call, facts, session, time.monotonic() + _budget(profiles))
        facts.reviews = _no_objections(profiles)
        return decide_rewritten(call, rewrites, facts, profiles), facts

    def observe(
        self,
        call_id: str,
        call: Call,
        facts: Facts,
        session: "Session",
        status: Status,
        result: Json | RpcError,
        approved: bool,
    ) -> None:
        """Learn from a judged call, as it was sent. Call this before its reply leaves."""
        if status in _RETRIES or facts.breaker:
            return
        state, ran = session.state, status not in _NEVER_SENT
        if approved:
            self._remember_approval(facts, session)
        if ran and (call.effects or not call.tool.exposure.is_inert):
            if taint.absorb(call_id, taint.Flows(call, facts, self._signed_in), state, lambda: _text(result)):
                self._store.save(session.id, state)
            if status == "ok" and facts.paths:
                taint.note_writes(call, facts, state)
        if status == "ok" and not (breakers.may_hide_failure(call) and _is_failed_login(call, result)):
            if state.streaks or self._breakers.logins:
                self._breakers.succeeded(call, session.workspace_text, state.streaks)
        elif status != "cancelled" and not facts.waits:
            self._breakers.failed(call, session.workspace_text, state.streaks, _text(result), ran, time.monotonic())

    def open_session(self, session: "Session", *, read_only: bool = False, lapses: bool = False) -> None:
        """Take up what was saved under the session's id. `lapses` is for sessionless HTTP, which has no end."""
        state = session.state
        state.lapses = lapses
        self._store.load(session.id, state)
        if read_only and Goal(read_only=True) not in state.lasting.goals:
            state.lasting.goals += (Goal(read_only=True),)
            self._store.save(session.id, state)

    def close_session(self, session: "Session") -> None:
        """What was saved stays, since the client may come back to another daemon."""
        session.state.seen = Seen()

    def set_goal(self, session: "Session", arguments: Json) -> Json:
        state = session.state
        if state.lapses:
            self._store.keep_alive(session.id, state)
        try:
            state.lasting.goals = goals.narrowed(state.lasting.goals, arguments, session.workspace)
        except UserError as error:
            return text_result(str(error), error=True)
        self._store.save(session.id, state)
        return text_result(goals.describe(state.lasting.goals))

    def is_tainted(self, session: "Session") -> bool:
        """Whether the session has read untrusted outside content."""
        return session.state.lasting.untrusted is not None

    def _gather(self, call: Call, encoded: bytes, profiles: Sequence[Profile], session: "Session") -> Facts:
        state, tool, effects = session.state, call.tool, call.effects
        if state.lapses:
            self._store.keep_alive(session.id, state)
        facts = locate(call, session.workspace, profiles) if effects else Facts()
        facts.holds = self._redactor().known_in(encoded) or ""
        facts.marked = Redactor.has_marker(encoded)
        facts.goals = state.lasting.goals
        if effects:
            facts.own = taint.own(facts, state)
            facts.granted = self._granted(call, profiles, session)
        if state.streaks or self._breakers.logins:
            facts.breaker = self._breakers.check(call, session.workspace_text, state.streaks, time.monotonic())
        if state.lasting.untrusted and (effects or not tool.exposure.is_inert):
            facts.leak = taint.leak(taint.Flows(call, facts, self._signed_in), state)
        if self.memories is not None:
            facts.memories = self.memories.matching(call, facts, session.workspace, session.id)
        return facts

    async def _gather_slowly(self, call: Call, facts: Facts, profiles: Sequence[Profile], session: "Session") -> None:
        """A fact that does not come within the budget stays missing, and `decide` then asks."""
        budget = _budget(profiles)
        with suppress(TimeoutError):
            async with asyncio.timeout(budget):
                if touches_work(call, facts):
                    deadline = time.monotonic() + budget
                    facts.files = await asyncio.to_thread(self._inspect, call, facts, session, deadline)
                await self._review(call, facts, profiles)

    def _inspect(self, call: Call, facts: Facts, session: "Session", deadline: float) -> Files | None:
        try:
            return Inspection(call, facts, self.history, deadline).files(session.state.committable)
        except (OSError, RecursionError):  # TimeoutError is one of the former.
            return None

    async def _review(self, call: Call, facts: Facts, profiles: Sequence[Profile]) -> None:
        reviewers = {profile.reviewer.name: profile.reviewer for profile in profiles if profile.reviewer}
        if not reviewers:
            return
        so_far = decide_rewritten(call, (), replace(facts, reviews=_no_objections(profiles)), profiles)
        if so_far.verdict != "deny" and so_far.risk != "L1":
            from orchestrator.gateway.context import reviewer  # httpx loads only for those who have one.

            question = reviewer.brief(call, facts, so_far, self._redactor())
            for name, each in reviewers.items():
                facts.reviews[name] = await reviewer.consult(each, question, self._home, self._redactor())

    def _granted(self, call: Call, profiles: Sequence[Profile], session: "Session") -> tuple[tuple[str, int], ...]:
        is_granted, server = self.host_is_granted, call.tool.server
        held = dict.fromkeys((effect.host, effect.port) for effect in call.effects if effect.held)
        return tuple(
            (host, port)
            for host, port in held
            if is_granted and is_granted(server, session.workspace, session, host, port, profiles)
        )

    def _remember_approval(self, facts: Facts, session: "Session") -> None:
        if facts.files:
            session.state.committable.update(facts.files.logs, facts.files.sensitive)
        if facts.leak:
            session.state.lasting.cleared.update(facts.leak.destinations)
            self._store.save(session.id, session.state)

    def _signed_in(self, server: Server) -> bool:
        return server.manifest.source.kind == "remote" and logins.find(server, self._home) is not None


def _budget(profiles: Sequence[Profile]) -> float:
    return min(profile.budget for profile in profiles)


def _no_objections(profiles: Sequence[Profile]) -> dict[str, Review]:
    return {profile.reviewer.name: Review("allow") for profile in profiles if profile.reviewer}


def _is_failed_login(call: Call, result: Json | RpcError) -> bool:
    text = _text(result)
    return len(text) < _SHORT_RESULT and breakers.is_failed_login(call, text)


def _text(result: Json | RpcError) -> str:
    if isinstance(result, RpcError):
        return str(result)
    blocks = eras.objects(result.get("content") or result.get("contents"))[:100]
    texts = [text[:MAX_PAGE] for block in blocks if type(text := block.get("text") or block.get("uri")) is str]
    return "\n".join(texts) or encode(result.get("structuredContent"))[:MAX_PAGE].decode(errors="ignore")
