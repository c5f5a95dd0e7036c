"""The way of a call: policy, journal, the person if need be, server, redaction, journal, client.

Nothing is forwarded before its record is written, and no reply leaves before its outcome is.
"""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec
from msgspec.structs import replace

from orchestrator.audit.records import Status
from orchestrator.gateway import outcomes, sqlguard
from orchestrator.gateway.caller import Caller
from orchestrator.gateway.catalog import Route
from orchestrator.gateway.fleet import Fleet
from orchestrator.gateway.forward import Passage, Trips
from orchestrator.gateway.outcomes import Outcome
from orchestrator.gateway.pages import Pages
from orchestrator.gateway.questions import Questions
from orchestrator.gateway.resources import note_links
from orchestrator.gateway.services import Services
from orchestrator.policy.model import Call, Decision, Facts
from orchestrator.protocol import eras, messages
from orchestrator.protocol.messages import Json, RpcError, encode

Ending = tuple[Status, Outcome]
_PAGED = ("tools/call", "resources/read")
_WITHHELD = Decision(
    "L3",
    "deny",
    "review",
    "its definition is new or has changed, and the user has not accepted it yet",
    "Ask the user to run `orchestrator review`.",
)


class Pipeline:
    def __init__(self, services: Services, fleet: Fleet, pages: Pages) -> None:
        self._recorder, self._gate, self._asking = services.recorder, services.gate, services.asking
        self._memory, self._history, self._fleet, self._pages = services.memory, services.history, fleet, pages
        self.questions = Questions(services.recorder, services.gate)
        self._trips = Trips(fleet.pool, self.questions, services.history, self._objection)

    async def call(self, caller: Caller, route: Route, params: Json) -> None:
        """Answer the caller. `params` are the client's, with the server's own name for what they address."""
        passage = Passage(caller, route, caller.method, params)
        if not await self._admit(passage):
            caller.finish(outcomes.not_run(passage.method, self._recorder.problem))
            return
        verdict, asking = passage.decision.verdict, self._asking
        try:
            if verdict == "deny":
                status, outcome = self._refuse(passage)
            elif verdict == "ask" or (asking.owed and asking.is_retry(caller, route, passage.call)):
                status, outcome = await self._hold(passage)
            else:
                status, outcome = await self._execute(passage)
        except BaseException as error:
            if not passage.ends_itself:
                self._end_abruptly(passage, error)
            raise
        reply, size = self._reply(passage, outcome)
        if not passage.ends_itself:
            hold = len(caller.connection.callers) > 1
            self._end(passage, status, outcome, size, hold)
            passage.recorded = await self._recorder.written() if hold else passage.recorded
        if passage.instance is not None and not (passage.recorded and (not passage.durable or await self._sync())):
            caller.finish(outcomes.unrecorded(passage.method, self._recorder.problem))
        else:
            caller.finish(reply)

    async def admit(self, caller: Caller, route: Route, params: Json) -> None:
        """Judge and record a request that the gateway then makes in its own way. Raises RpcError."""
        passage = Passage(caller, route, route.tool.name, params)
        if not await self._admit(passage):
            raise RpcError(messages.INTERNAL_ERROR, f"Nothing was run: {self._recorder.problem}.")
        ending: Ending = ("ok", {}) if passage.decision.verdict == "allow" else self._refuse(passage)
        self._end(passage, *ending, 0)
        if isinstance(ending[1], RpcError):
            raise ending[1]

    async def _admit(self, passage: Passage, on_behalf_of: str | None = None) -> bool:
        """Judge the call and write its record. False if that cannot be written."""
        caller, route, asked = passage.caller, passage.route, passage.call
        encoded = encode(asked.arguments)
        decision, passage.facts = await self._judge(passage, route, encoded)
        if decision.arguments is not None:
            passage.params["arguments"] = decision.arguments
            passage.call = Call(asked.method, route.tool, decision.arguments)
        is_tool = asked.method == "tools/call"
        sent = encoded if passage.call is asked else b""
        if is_tool and decision.verdict != "deny" and (problem := route.checker.problem(passage.call.arguments, sent)):
            decision = replace(decision, verdict="deny", rule="schema", reason=problem, instead="")
        if on_behalf_of and decision.verdict != "deny" and (decision.risk, decision.verdict) != ("L1", "allow"):
            decision = replace(decision, verdict="deny", rule="preview", reason="a preview may only read")
        passage.decision, passage.size = decision, len(encoded)
        passage.durable = route.terms.durable and decision.risk != "L1"
        target = route.server.name, asked.method, route.tool.name if is_tool else None
        client, hold = on_behalf_of or caller.client, len(caller.connection.callers) > 1
        try:
            passage.id = self._recorder.started(
                caller.session,
                client,
                route.terms.name,
                target,
                asked.arguments,
                encoded,
                decision,
                passage.facts,
                hold,
            )
            return not hold or await self._recorder.written()
        except OSError:
            return False
        except asyncio.CancelledError as error:
            self._end_abruptly(passage, error)
            raise

    def _judge(self, passage: Passage, route: Route, encoded: bytes) -> Awaitable[tuple[Decision, Facts]]:
        call = passage.call if route is passage.route else Call(passage.method, route.tool, passage.call.arguments)
        if route.withheld or sqlguard.needs_parser(call, encoded) or call.effects:
            return self._judge_with_care(passage, route, call, encoded)
        return self._gate.judge(call, encoded, route.terms.profiles, passage.caller.session)

    async def _judge_with_care(
        self, passage: Passage, route: Route, call: Call, encoded: bytes
    ) -> tuple[Decision, Facts]:
        if route.withheld:
            return _WITHHELD, Facts()
        if sqlguard.needs_parser(call, encoded):
            await sqlguard.load_parser()
        await self._history.settle()  # So that a file which the person has just put back is already a memory.
        return await self._gate.judge(call, encoded, route.terms.profiles, passage.caller.session)

    def _refuse(self, passage: Passage) -> Ending:
        decision, route, more = passage.decision, passage.route, ""
        if decision.refused is not None:
            self._recorder.refused_destination(passage.id, route.server.name, *decision.refused, decision.reason)
            more = self._asking.ask_about_host(passage.caller, route, passage.id, *decision.refused)
        status, outcome = outcomes.refusal(passage.method, route.tool.qualified, decision, more)
        self._observe(passage, status, outcome)
        reminder = self._memory.reminder(passage.call, passage.caller.session, status, outcomes.preview(outcome))
        return status, outcomes.with_notes(outcome, [reminder]) if reminder else outcome

    async def _hold(self, passage: Passage) -> Ending:
        async def run() -> Ending:
            """This outlives a client that gives up, so it writes the outcome itself."""
            passage.ends_itself = True
            try:
                reason = await self._objection(passage)
                refused: Ending = "denied", outcomes.not_run(passage.method, reason)
                status, outcome = refused if reason else await self._execute(passage)
            except BaseException as error:
                self._end_abruptly(passage, error)
                raise
            self._end(passage, status, outcome, len(str(outcome) if isinstance(outcome, RpcError) else encode(outcome)))
            return status, outcome

        held = await self._asking.hold(
            passage.caller,
            passage.route,
            passage.call,
            passage.decision,
            passage.facts,
            passage.id,
            details=self._details(passage),
            run=run,
        )
        if not passage.ends_itself:
            self._observe(passage, held.status, held.outcome)
        elif held.status == "waiting":
            passage.recorded = True  # It is still running, so there is no result to withhold.
        return held.status, held.outcome

    async def _objection(self, passage: Passage) -> str | None:
        """The configuration may have changed while the call waited for the person or for its server."""
        old = passage.route
        terms = self._fleet.catalog(passage.caller.session).terms.get(old.server.name)
        if terms is not None and (terms.server, terms.profiles) == (old.server, old.terms.profiles):
            return None
        route = None
        if terms is not None:
            route = terms.method(old.tool.name) if old.tool.is_method else terms.tools.get(old.tool.name)
        if route is None:
            return f"{old.tool.qualified} is no longer offered"
        decision, _ = await self._judge(passage, route, encode(passage.call.arguments))
        stands = decision.verdict in ("allow", passage.decision.verdict)
        return None if stands else f"the policy changed while it waited: {decision.reason}"

    def _details(self, passage: Passage) -> Callable[[], Awaitable[list[str]]]:
        """What an SQL statement would change, found with reads that are judged and recorded like any other."""
        routes = {name: route for name, route in passage.route.terms.tools.items() if route.offered}

        async def query(tool: str, arguments: Json) -> Json | None:
            read = Passage(passage.caller, routes[tool], "tools/call", {"name": tool, "arguments": arguments})
            if not await self._admit(read, on_behalf_of="preview"):
                return None
            try:
                status, outcome = ("denied", {}) if read.decision.verdict != "allow" else await self._trips.run(read)
            except BaseException as error:
                self._end_abruptly(read, error)
                raise
            self._end(read, status, {}, 0)  # The rows are not masked yet, and are for the person alone.
            return outcome if status == "ok" and isinstance(outcome, dict) else None

        async def details() -> list[str]:
            if not _has_sql(passage.call):
                return []
            tools = {name: route.tool for name, route in routes.items()}
            return await sqlguard.preview(passage.call, passage.route.terms.profiles, tools, query)

        return details

    async def _execute(self, passage: Passage) -> Ending:
        if passage.durable and not await self._sync():
            return "unavailable", outcomes.not_run(passage.method, self._recorder.problem)
        status, outcome = await self._trips.run(passage)
        call, session = passage.call, passage.caller.session
        if call.effects and _has_sql(call):
            outcome = _masked(passage, outcome)
        self._observe(passage, status, outcome)
        notes = list(passage.decision.notes)
        if status != "ok" and passage.instance and (denials := await passage.instance.denials(passage.since)):
            notes.append(denials.strip())
        if reminder := self._memory.reminder(
            call, session, status, outcomes.preview(outcome) if status != "ok" else ""
        ):
            notes.append(reminder)
        if type(outcome) is dict:
            note_links(session, passage.route.server.name, outcome)
        return status, outcomes.with_notes(outcome, notes) if notes else outcome

    def _observe(self, passage: Passage, status: Status, outcome: Outcome) -> None:
        approved = passage.ends_itself
        self._gate.observe(passage.id, passage.call, passage.facts, passage.caller.session, status, outcome, approved)

    def _reply(self, passage: Passage, outcome: Outcome) -> tuple[msgspec.Raw | RpcError, int]:
        """The outcome as the client gets it, and its size before any cut."""
        caller, most = passage.caller, passage.route.terms.max_result
        if isinstance(outcome, RpcError):
            return eras.error_for(caller.version, passage.method, outcome), len(str(outcome))
        data = caller.encoded(outcome)
        if most is not None and len(data) > most and passage.method in _PAGED:
            first_page = self._pages.cut(caller.session.id, messages.decode(data), most)
            return msgspec.Raw(caller.encoded(first_page)), len(data)
        return msgspec.Raw(data), len(data)

    def _end(self, passage: Passage, status: Status, outcome: Outcome, size: int, hold: bool = False) -> None:
        sandbox = passage.instance.link.sandbox if passage.instance else None
        text = outcomes.preview(outcome) if outcome else ""
        passage.recorded = self._recorder.ended(
            passage.id, status, passage.begun, text, (passage.size, size), sandbox, hold
        )

    def _end_abruptly(self, passage: Passage, error: BaseException) -> None:
        if isinstance(error, asyncio.CancelledError):
            self._end(passage, "cancelled", {}, 0)
        else:
            self._end(passage, "error", RpcError(messages.INTERNAL_ERROR, repr(error)), 0)

    async def _sync(self) -> bool:
        try:
            await self._recorder.journal.sync()
        except OSError as error:
            self._recorder.problem = f"the audit journal cannot be saved to disk ({error.strerror})"
            return False
        return True


def _has_sql(call: Call) -> bool:
    return any(effect.kind == "sql" for effect in call.effects)


def _masked(passage: Passage, outcome: Outcome) -> Outcome:
    call, profiles = passage.call, passage.route.terms.profiles
    if isinstance(outcome, RpcError):
        return RpcError(outcome.code, sqlguard.masked_error(call, profiles, str(outcome)))
    return sqlguard.masked(call, profiles, outcome)
