"""An allowed call's way to its server and back, through as many rounds of questions as it takes."""

import time
from collections.abc import Awaitable, Callable

from orchestrator.audit.records import Status
from orchestrator.config.errors import UserError
from orchestrator.gateway import outcomes
from orchestrator.gateway.caller import MAX_ROUNDS, Caller
from orchestrator.gateway.catalog import Route
from orchestrator.gateway.ephemeral.task import Task, visit_of
from orchestrator.gateway.history.keeper import History
from orchestrator.gateway.instance import Instance
from orchestrator.gateway.outcomes import Outcome
from orchestrator.gateway.pool import Key, Pool, key_for
from orchestrator.gateway.questions import Questions, Refused
from orchestrator.gateway.upstream import Lost
from orchestrator.policy.model import Call, Decision, Facts, Tool
from orchestrator.protocol import eras, messages
from orchestrator.protocol.messages import Json, RpcError

_MEDIATED = frozenset(eras.NEEDS.values())
Objection = Callable[["Passage"], Awaitable[str | None]]
"""Why a call that had to wait may no longer be made."""


class Passage:
    """One call, and what has been settled about it so far."""

    id: str
    decision: Decision
    facts: Facts
    size: int
    """Of its arguments."""
    durable: bool
    instance: Instance | None = None
    """The last one that it was sent to."""
    ends_itself = False
    """It was approved, and runs on whether or not its client waits."""
    recorded = False
    """Its outcome is in the journal."""
    task: Task | None = None

    def __init__(self, caller: Caller, route: Route, method: str, params: Json) -> None:
        """`params` becomes its own, and loses what belongs to the client's hop or is not mediated."""
        self.caller, self.route, self.method, self.params = caller, route, method, params
        self.begun, self.since = time.perf_counter(), time.time()
        params.pop("task", None)
        if (meta := params.pop("_meta", None)) and (kept := {k: v for k, v in meta.items() if k not in eras.PER_HOP}):
            params["_meta"] = kept
        self.call = Call(method, route.tool, (params.get("arguments") or {}) if method == "tools/call" else params)
        """As it is sent, after any rewrite."""


class Trips:
    def __init__(self, pool: Pool, questions: Questions, history: History, objection: Objection) -> None:
        self._objection = objection
        self._pool, self._questions, self._history = pool, questions, history

    async def run(self, passage: Passage) -> tuple[Status, Outcome]:
        """How the call ends. A read is sent again once if its server crashes."""
        params, name = passage.params, passage.route.server.name
        try:
            if passage.route.per_task and (answer := _join_task(passage)):
                return _status(answer), answer
            for _ in range(MAX_ROUNDS):
                try:
                    result = await self._send(passage, params)
                except Lost as lost:
                    result = await self._send_again(passage, params, lost)
                except RpcError as error:
                    await self._visit_urls(passage, error)
                    continue
                if result.get("resultType", "complete") == "complete":
                    if passage.task is not None:
                        await passage.task.finish(name, passage.id, result)
                    return _status(result), result
                params = await self._with_answers(passage, params, result)
            raise Lost("error", f"{name} still wanted input after {MAX_ROUNDS} rounds")
        except Refused as refused:
            return "denied", outcomes.failure(passage.method, str(refused), refused.code)
        except RpcError as error:
            return "error", error
        except Lost as lost:
            return lost.status, outcomes.lost(passage.method, lost, passage.decision)

    async def _send_again(self, passage: Passage, params: Json, first: Lost) -> Json:
        repeatable = first.status == "unavailable" or (first.status == "crash" and passage.decision.risk == "L1")
        if passage.instance is None or not repeatable:
            raise first
        try:
            return await self._send(passage, params)
        except Lost as second:
            raise (first if second.status == "unavailable" else second) from None

    def _send(self, passage: Passage, params: Json) -> Awaitable[Json]:
        key = key_for(passage.route.server, passage.caller.session)
        instance = None if passage.task else self._pool.running(key)
        if instance is None or instance.link.writable:
            return self._prepare_and_send(passage, params, key, instance)
        return self._exchange(passage, params, instance)

    async def _prepare_and_send(self, passage: Passage, params: Json, key: Key, instance: Instance | None) -> Json:
        caller = passage.caller
        try:
            if instance is None:
                instance = await self._instance(passage, key)
                if reason := await self._objection(passage):
                    raise Lost("denied", reason)
            if not instance.link.writable:
                return await self._exchange(passage, params, instance)
            roots, workspace = instance.link.writable, caller.session.workspace
            watch = await self._history.before(
                passage.id, roots, workspace, passage.call, passage.facts, instance.link.meter.read
            )
            try:
                # Saving the files took time, in which a secret may have appeared among them.
                return await self._exchange(passage, params, await self._instance(passage, key))
            finally:
                await self._history.after(watch)
        except UserError as error:
            raise Lost("unavailable", str(error)) from None

    async def _instance(self, passage: Passage, key: Key) -> Instance:
        if passage.task is not None:
            return await passage.task.instance(passage.route.server, passage.caller.session)
        return await self._pool.get(key, passage.caller.connection)

    async def _exchange(self, passage: Passage, params: Json, instance: Instance) -> Json:
        route, caller, upstream = passage.route, passage.caller, instance.upstream
        if passage.method == "tools/call" and upstream.tools.get(route.tool.name) is not route.tool.definition:
            _check_definition(upstream.tools, route.tool)
        if upstream.version == eras.MODERN:
            params = params | {"_meta": params.get("_meta", {}) | _envelope(passage, instance)}
        elif caller.log_level == "debug":
            instance.want_logs()
        passage.instance = instance
        instance.enter(passage.id)
        try:
            request_id, answer = upstream.begin(passage.method, params, route.timeout, caller, route.terms.max_timeout)
            try:
                return await answer
            finally:
                upstream.give_up(request_id)
        finally:
            instance.leave(passage.id)

    async def _with_answers(self, passage: Passage, params: Json, result: Json) -> Json:
        """The server's own state stays here. The client holds only a handle to the parked call."""
        caller = passage.caller
        if result["resultType"] != "input_required":
            raise Lost("error", f"{passage.route.server.name} answered with a kind of result that was not agreed")
        params = {key: value for key, value in params.items() if key not in ("inputResponses", "requestState")}
        if requests := result.get("inputRequests"):
            params["inputResponses"] = await self._questions.ask(passage.route.terms, requests, caller, caller.ask)
        if "requestState" in result:
            params["requestState"] = result["requestState"]
        return params

    async def _visit_urls(self, passage: Passage, error: RpcError) -> None:
        """A legacy server's way to say that the person must open a link first, and the call then be repeated."""
        if error.code != messages.URL_ELICITATION_REQUIRED:
            raise error
        data, caller = error.error.get("data"), passage.caller
        links = eras.objects(data.get("elicitations")) if type(data) is dict else []
        requests = {
            f"link{n}": {"method": "elicitation/create", "params": link | {"mode": "url"}}
            for n, link in enumerate(links, 1)
        }

        async def pass_on(labelled: dict[str, Json]) -> Json:
            raise RpcError(error.code, str(error), {"elicitations": [one["params"] for one in labelled.values()]})

        send = caller.ask if caller.version == eras.MODERN else pass_on
        answers = await self._questions.ask(passage.route.terms, requests, caller, send) if links else {}
        if not links or any(answer.get("action") != "accept" for answer in eras.objects([*answers.values()])):
            raise RpcError(messages.INTERNAL_ERROR, f"{error} (the link was not opened)")


def _join_task(passage: Passage) -> Json | None:
    """Returns the answer, for a request that needs no sandbox. Raises Lost."""
    visit = visit_of(passage.caller)
    passage.task = visit.task
    if visit.task is not None:
        visit.task.hold(passage.id, passage.call)
    elif visit.answer is None:
        raise Lost("unavailable", "the request belongs to no task")
    return visit.answer


def _check_definition(listed: dict[str, Json], tool: Tool) -> None:
    if listed.get(tool.name) != tool.definition:
        raise Lost("denied", "its definition is no longer the accepted one; see `orchestrator review`")
    listed[tool.name] = tool.definition  # So that the next call need not compare them.


def _envelope(passage: Passage, instance: Instance) -> Json:
    caller, sampling = passage.caller, passage.route.terms.sampling
    capabilities = {
        name: value
        for name, value in caller.capabilities.items()
        if name in _MEDIATED and (sampling or name != "sampling")
    }
    return instance.upstream.envelope(capabilities, caller.log_level)


def _status(result: Json) -> Status:
    return "tool_error" if result.get("isError") is True else "ok"
