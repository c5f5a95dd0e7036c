"""A server's requests to the client: judged, recorded, and marked with the server's name."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from orchestrator.audit.records import Status
from orchestrator.gateway.caller import Caller
from orchestrator.gateway.catalog import Terms
from orchestrator.gateway.judge import Gate
from orchestrator.gateway.recorder import Recorder
from orchestrator.gateway.session import Connection, Session
from orchestrator.policy.model import Call, Decision
from orchestrator.protocol import eras, messages
from orchestrator.protocol.descriptions import cleaned
from orchestrator.protocol.messages import Json, RpcError, encode

MAX_IN_A_ROUND = 32
FROM = "orchestrator/server"
_NOBODY = Session(None, session_id="none")
_UNATTRIBUTABLE = Decision(
    "L1",
    "deny",
    "unattributable",
    "the sandbox is shared and its calls in flight are not one client's, so it is not known whom to ask; "
    "give each client its own sandbox with `lifetime: session` in the manifest, "
    "and over HTTP with no session make one call at a time",
)


class Refused(RpcError):
    """The profile does not let a server ask this."""


class Questions:
    def __init__(self, recorder: Recorder, gate: Gate) -> None:
        self._recorder, self._gate = recorder, gate

    async def pushed(self, terms: Terms, request: Json, to: Caller | Connection | None) -> Json:
        """A legacy server's request."""

        async def send(requests: dict[str, Json]) -> Json:
            key, labelled = next(iter(requests.items()))
            if isinstance(to, Caller):
                return {key: await to.ask_one(key, labelled)}
            if to is None or to.push is None or to.version is None:
                raise RpcError(messages.INTERNAL_ERROR, "this client can be asked only during a call")
            return {key: await to.ask(labelled["method"], labelled["params"], to.push)}

        key = eras.NEEDS.get(request["method"], "unknown")
        try:
            answer: Json = (await self.ask(terms, {key: request}, to, send))[key]
        except RpcError as error:
            if error.code == messages.MISSING_CAPABILITY:
                raise RpcError(messages.METHOD_NOT_FOUND, str(error)) from None
            raise
        return answer

    async def ask(
        self,
        terms: Terms,
        requests: Any,
        to: Caller | Connection | None,
        send: Callable[[dict[str, Json]], Awaitable[Json]],
    ) -> Json:
        """One round of requests by key, all or none. Returns the answers that came."""
        if type(requests) is not dict or len(requests) > MAX_IN_A_ROUND:
            raise RpcError(messages.INTERNAL_ERROR, f"inputRequests is an object of at most {MAX_IN_A_ROUND} requests")
        begun = time.perf_counter()
        opened: dict[str, str] = {}
        status: Status = "error"
        answers: Json = {}
        try:
            labelled = {key: await self._admit(terms, key, request, to, opened) for key, request in requests.items()}
            answers = await send(labelled)
            self._refuse_secrets(answers)
            status = "ok"
            return answers
        except Refused:
            status = "denied"
            raise
        except asyncio.CancelledError:
            status = "cancelled"
            raise
        finally:
            for key, call_id in opened.items():
                answer = self._recorder.redactor.log_json(answers[key], encode(answers[key])) if key in answers else b""
                own: Status = "cancelled" if status == "ok" and not answer else status
                self._recorder.ended(call_id, own, begun, answer.decode(), (0, len(answer)))

    async def _admit(
        self, terms: Terms, key: str, request: Any, to: Caller | Connection | None, opened: dict[str, str]
    ) -> Json:
        method = request.get("method") if type(request) is dict else None
        params = (request.get("params") or {}) if method else None
        if type(method) is not str or method not in eras.NEEDS or type(params) is not dict:
            raise RpcError(messages.METHOD_NOT_FOUND, f"a server may ask only for {', '.join(eras.NEEDS)}")
        session, name = to.session if to else _NOBODY, terms.server.name
        call = Call(method, terms.method(method).tool, params)
        decision, facts = await self._gate.judge(call, encode(params), terms.profiles, session)
        if to is None and decision.verdict == "allow":
            decision = _UNATTRIBUTABLE
        try:
            opened[key] = self._recorder.started(
                session,
                to.client if to else "",
                terms.name,
                (name, method, None),
                params,
                encode(params),
                decision,
                facts,
            )
        except OSError:
            raise Refused(messages.INTERNAL_ERROR, f"Refused: {self._recorder.problem}.") from None
        if to is None or decision.verdict != "allow":
            raise Refused(messages.REFUSED, f"The orchestrator refused {method} from {name}: {decision.reason}")
        if missing := eras.missing_capability(method, params, to.capabilities):
            raise RpcError(
                messages.MISSING_CAPABILITY,
                f"{name} needs the client's {eras.NEEDS[method]} capability, which it did not declare",
                {"requiredCapabilities": missing},
            )
        return {"method": method, "params": _labelled(name, method, params)}

    def _refuse_secrets(self, answers: Json) -> None:
        if name := self._recorder.redactor.known_in(encode(answers)):
            raise Refused(messages.REFUSED, f"The orchestrator refused the client's answer: it holds the secret {name}")


def _labelled(server: str, method: str, params: Json) -> Json:
    """The server's name goes where the person will read it, so that nothing passes for the orchestrator's own words."""
    meta = params.get("_meta")
    params = params | {"_meta": (meta if type(meta) is dict else {}) | {FROM: server}}
    params["_meta"].pop("progressToken", None)
    params.pop("task", None)
    if method == "elicitation/create":
        params = cleaned(params) | ({"url": params["url"]} if "url" in params else {})
        params["message"] = f"[Server {server} asks] {params.get('message', '')}"
    elif method == "sampling/createMessage":
        params["systemPrompt"] = f"[Request from the MCP server {server}]\n{params.get('systemPrompt') or ''}".rstrip()
        if params.get("includeContext") not in (None, "none"):
            params["includeContext"] = "none"  # To the client all servers are one, so even thisServer means all.
    return params
