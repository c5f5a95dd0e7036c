"""The way of a call: policy, journal, server, redaction, journal, client.

Nothing is forwarded before its record is written, and no reply leaves before its outcome is.
"""

import asyncio
import time

import msgspec
from msgspec.structs import replace

from orchestrator.audit.records import Status
from orchestrator.gateway.caller import Caller
from orchestrator.gateway.catalog import Route
from orchestrator.gateway.forward import Trip
from orchestrator.gateway.judge import Rates
from orchestrator.gateway.pages import Pages
from orchestrator.gateway.pool import Pool
from orchestrator.gateway.questions import Questions, Refused
from orchestrator.gateway.recorder import PREVIEW, Recorder
from orchestrator.gateway.resources import note_links
from orchestrator.gateway.upstream import Lost
from orchestrator.policy.model import Call, Decision, Facts
from orchestrator.protocol import eras, messages
from orchestrator.protocol.messages import Json, RpcError, encode

Outcome = Json | RpcError
_PAGED = ("tools/call", "resources/read")


class Pipeline:
    def __init__(self, recorder: Recorder, pool: Pool, pages: Pages) -> None:
        self._recorder, self._pool, self._pages = recorder, pool, pages
        self._rates = Rates()
        self.questions = Questions(recorder, self._rates)

    async def call(self, caller: Caller, route: Route, params: Json) -> None:
        """Answer the caller. `params` are the client's, with the server's own name for what they address."""
        begun, method, recorder = time.perf_counter(), caller.method, self._recorder
        params = _for_the_server(params)
        is_tool = method == "tools/call"
        arguments = (params.get("arguments") or {}) if is_tool else params
        encoded = encode(arguments)
        decision, facts = self._judge(caller, route, Call(method, route.tool, arguments))
        target = route.server.name, method, route.tool.name if is_tool else None
        try:
            call_id = recorder.started(
                caller.session, caller.client, route.terms.name, target, arguments, encoded, decision, facts
            )
        except OSError:
            caller.finish(
                _failure(method, f"Nothing was run: {recorder.problem}. Tell the user.", messages.INTERNAL_ERROR)
            )
            return
        if decision.verdict != "allow":
            status, outcome = self._refuse(call_id, method, route, decision)
            caller.finish(self._record(caller, call_id, begun, len(encoded), status, outcome, None, None) or outcome)
            return
        if decision.arguments is not None:
            params["arguments"] = decision.arguments
        durable = route.terms.durable and decision.risk != "L1"
        trip = Trip(self._pool, self.questions, caller, route, call_id)
        try:
            status, outcome = await self._travel(trip, method, params, decision, durable)
        except asyncio.CancelledError:
            recorder.ended(call_id, "cancelled", begun, "", (len(encoded), 0), _sandbox(trip))
            raise
        except Exception as error:
            recorder.ended(call_id, "error", begun, repr(error), (len(encoded), 0), _sandbox(trip))
            raise
        if type(outcome) is dict:
            note_links(caller.session, route.server.name, outcome)
        reply = self._record(caller, call_id, begun, len(encoded), status, outcome, trip, route.terms.max_result)
        if durable and reply is not None and not await self._sync():
            reply = None
        caller.finish(_unrecorded(method, recorder.problem) if reply is None else reply)

    def admit(self, caller: Caller, route: Route, params: Json) -> None:
        """Judge and record a request that the gateway makes for a client in its own way. Raises RpcError."""
        begun, method, encoded = time.perf_counter(), route.tool.name, encode(params)
        decision, facts = self._judge(caller, route, Call(method, route.tool, params))
        target = route.server.name, method, None
        try:
            call_id = self._recorder.started(
                caller.session, caller.client, route.terms.name, target, params, encoded, decision, facts
            )
        except OSError:
            raise RpcError(messages.INTERNAL_ERROR, f"Nothing was run: {self._recorder.problem}.") from None
        status: Status = "ok"
        refusal = None
        if decision.verdict != "allow":
            status, refusal = self._refuse(call_id, method, route, decision)
        self._recorder.ended(call_id, status, begun, str(refusal or ""), (len(encoded), 0))
        if isinstance(refusal, RpcError):
            raise refusal

    def _judge(self, caller: Caller, route: Route, call: Call) -> tuple[Decision, Facts]:
        if route.withheld:
            reason = "its definition is new or has changed, and the user has not accepted it yet"
            return Decision("L3", "deny", "review", reason, "Ask the user to run `orchestrator review`."), Facts()
        session = caller.session
        decision, facts = route.terms.judge.judge(call, session.workspace, session.state, self._rates)
        if decision.verdict != "deny" and call.method == "tools/call":
            sent = call.arguments if decision.arguments is None else decision.arguments
            if problem := route.checker.problem(sent):
                decision = replace(decision, verdict="deny", rule="schema", reason=problem, instead="")
        return decision, facts

    def _refuse(self, call_id: str, method: str, route: Route, decision: Decision) -> tuple[Status, Outcome]:
        name, reason = route.tool.qualified, decision.reason.rstrip(".")
        if decision.rule == "schema":
            text = f"Invalid arguments for {name}: {reason}. Nothing was run."
            return "invalid_arguments", _failure(method, text, messages.INVALID_PARAMS)
        if decision.refused is not None:
            self._recorder.refused_destination(call_id, route.server.name, *decision.refused, decision.reason)
        if decision.verdict == "ask":
            reason += ". It needs the user's approval, which the orchestrator cannot ask for yet"
        instead = decision.instead or "Tell the user, who can allow it with a rule in a profile."
        text = f"The orchestrator refused {name} ({decision.risk}, rule {decision.rule}): {reason}. {instead}"
        return "denied", _failure(method, text, messages.REFUSED)

    async def _travel(
        self, trip: Trip, method: str, params: Json, decision: Decision, durable: bool
    ) -> tuple[Status, Outcome]:
        if durable and not await self._sync():
            return "unavailable", _failure(
                method, f"Nothing was run: {self._recorder.problem}.", messages.INTERNAL_ERROR
            )
        status: Status
        outcome: Outcome
        try:
            outcome = await trip.run(method, params, repeatable=decision.risk == "L1")
            status = "tool_error" if outcome.get("isError") is True else "ok"
        except Refused as refused:
            return "denied", _failure(method, str(refused), refused.code)
        except RpcError as error:
            status, outcome = "error", error
        except Lost as lost:
            status, outcome = lost.status, _failure(method, _explained(lost, decision), messages.INTERNAL_ERROR)
        notes = list(decision.notes)
        if status != "ok" and trip.instance is not None and (denials := await trip.instance.denials(trip.since)):
            notes.append(denials.strip())
        return status, _with_notes(outcome, notes) if notes else outcome

    def _record(
        self,
        caller: Caller,
        call_id: str,
        begun: float,
        sent: int,
        status: Status,
        outcome: Outcome,
        trip: Trip | None,
        most: int | None,
    ) -> msgspec.Raw | RpcError | None:
        """Write the outcome and return the reply, or None if it could not be written."""
        reply: msgspec.Raw | RpcError
        if isinstance(outcome, RpcError):
            reply, text = eras.error_for(caller.version, caller.method, outcome), str(outcome)
            size = len(text)
        else:
            data = caller.encoded(outcome)
            size, text = len(data), _preview(outcome, data)
            if most is not None and size > most and caller.method in _PAGED:
                data = caller.encoded(self._pages.cut(caller.session.id, messages.decode(data), most))
            reply = msgspec.Raw(data)
        written = self._recorder.ended(call_id, status, begun, text, (sent, size), _sandbox(trip))
        return reply if written else None

    async def _sync(self) -> bool:
        try:
            await self._recorder.journal.sync()
        except OSError as error:
            self._recorder.problem = f"the audit journal cannot be saved to disk ({error.strerror})"
            return False
        return True


def _for_the_server(params: Json) -> Json:
    """Without what belongs to the client's own hop, or to features that are not mediated."""
    params = dict(params)
    params.pop("task", None)
    if (meta := params.pop("_meta", None)) and (kept := {k: v for k, v in meta.items() if k not in eras.PER_HOP}):
        params["_meta"] = kept
    return params


def _sandbox(trip: Trip | None) -> str | None:
    return trip.instance.link.sandbox if trip and trip.instance else None


def _failure(method: str, text: str, code: int) -> Outcome:
    """A tool's failure is a result, so that the model reads it."""
    return messages.text_result(text, error=True) if method == "tools/call" else RpcError(code, text)


def _unrecorded(method: str, problem: str | None) -> Outcome:
    text = f"The call ran and must not be repeated, but its result is withheld: {problem}. Tell the user."
    return _failure(method, text, messages.INTERNAL_ERROR)


def _explained(lost: Lost, decision: Decision) -> str:
    if lost.status in ("unavailable", "denied"):
        return f"Nothing was run: {lost}"
    text = str(lost)
    if lost.status == "timeout":
        text += (
            ", so the call was cancelled. The user can give it longer with `tools: {timeouts: ...}` in the manifest."
        )
    if decision.risk != "L1":
        text += "\nThe outcome is unknown: the call may have taken effect. Check before repeating it."
    return text


def _with_notes(outcome: Outcome, notes: list[str]) -> Outcome:
    if isinstance(outcome, RpcError):
        return RpcError.relayed(outcome.error | {"message": "\n".join([str(outcome), *notes])})
    if type(outcome.get("content")) is list:
        outcome["content"].append({"type": "text", "text": "\n".join(f"[orchestrator] {note}" for note in notes)})
    return outcome


def _preview(result: Json, data: bytes) -> str:
    """Longer than what is kept, so that a secret across the cut is recognised."""
    content = result.get("content")
    if type(content) is list and content and type(first := content[0]) is dict and type(first.get("text")) is str:
        if len(content) == 1:
            return first["text"]  # type: ignore[no-any-return]
        texts = (block.get("text") for block in eras.objects(content[:20]))
        return "\n".join(text[: 8 * PREVIEW] for text in texts if type(text) is str)
    return data[: 8 * PREVIEW].decode(errors="ignore")
