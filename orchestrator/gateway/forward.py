"""An allowed call's way to its server and back, through as many rounds of questions as it takes."""

import time

from orchestrator.config.errors import UserError
from orchestrator.gateway.caller import MAX_ROUNDS, Caller
from orchestrator.gateway.catalog import Route
from orchestrator.gateway.instance import Instance
from orchestrator.gateway.pool import Pool, key_for
from orchestrator.gateway.questions import Questions
from orchestrator.gateway.upstream import Lost
from orchestrator.protocol import eras, messages
from orchestrator.protocol.messages import Json, RpcError

_MEDIATED = frozenset(eras.NEEDS.values())


class Trip:
    """One call. `instance` is the last one that it was sent to."""

    __slots__ = ("_call_id", "_caller", "_pool", "_questions", "_route", "instance", "since")

    def __init__(self, pool: Pool, questions: Questions, caller: Caller, route: Route, call_id: str) -> None:
        self._pool, self._questions, self._caller, self._route, self._call_id = pool, questions, caller, route, call_id
        self.instance: Instance | None = None
        self.since = time.time()

    async def run(self, method: str, params: Json, *, repeatable: bool) -> Json:
        """The final result. Raises RpcError or Lost. A `repeatable` call is sent again once if its server crashes."""
        for _ in range(MAX_ROUNDS):
            try:
                result = await self._send(method, params)
            except Lost as lost:
                reached = self.instance is not None
                if not (reached and (lost.status == "unavailable" or (repeatable and lost.status == "crash"))):
                    raise
                result = await self._send_again(method, params, lost)
            except RpcError as error:
                if error.code != messages.URL_ELICITATION_REQUIRED:
                    raise
                await self._visit_urls(error)
                continue
            kind = result.get("resultType", "complete")
            if kind == "complete":
                return result
            if kind != "input_required":
                raise Lost("error", f"{self._route.server.name} answered with a kind of result that was not agreed")
            params = await self._with_answers(params, result)
        raise Lost("error", f"{self._route.server.name} still wanted input after {MAX_ROUNDS} rounds")

    async def _send_again(self, method: str, params: Json, first: Lost) -> Json:
        try:
            return await self._send(method, params)
        except Lost as second:
            raise (first if second.status == "unavailable" else second) from None

    async def _send(self, method: str, params: Json) -> Json:
        route, caller = self._route, self._caller
        key = key_for(route.server, caller.session)
        instance = self._pool.running(key)
        if instance is None:
            try:
                instance = await self._pool.get(key, caller.connection)
            except UserError as error:
                raise Lost("unavailable", str(error)) from None
        upstream = instance.upstream
        if method == "tools/call" and upstream.tools.get(route.tool.name) != route.tool.definition:
            raise Lost("denied", "its definition is no longer the accepted one; see `orchestrator review`")
        if upstream.version == eras.MODERN:
            params = params | {"_meta": params.get("_meta", {}) | self._envelope(instance)}
        elif caller.log_level == "debug":
            instance.want_logs()
        self.instance = instance
        instance.enter(self._call_id)
        try:
            return await upstream.request(method, params, route.timeout, caller, route.terms.max_timeout)
        finally:
            instance.leave(self._call_id)

    def _envelope(self, instance: Instance) -> Json:
        caller, sampling = self._caller, self._route.terms.sampling
        capabilities = {
            name: value
            for name, value in caller.capabilities.items()
            if name in _MEDIATED and (sampling or name != "sampling")
        }
        return instance.upstream.envelope(capabilities, caller.log_level)

    async def _with_answers(self, params: Json, result: Json) -> Json:
        """The server's own state stays here. The client holds only a handle to the parked call."""
        params = {key: value for key, value in params.items() if key not in ("inputResponses", "requestState")}
        if requests := result.get("inputRequests"):
            params["inputResponses"] = await self._questions.ask(
                self._route.terms, requests, self._caller, self._caller.ask
            )
        if "requestState" in result:
            params["requestState"] = result["requestState"]
        return params

    async def _visit_urls(self, error: RpcError) -> None:
        """A legacy server's way to say that the person must open a link first, and the call then be repeated."""
        data = error.error.get("data")
        links = eras.objects(data.get("elicitations")) if type(data) is dict else []
        requests = {
            f"link{n}": {"method": "elicitation/create", "params": link | {"mode": "url"}}
            for n, link in enumerate(links, 1)
        }

        async def pass_on(labelled: dict[str, Json]) -> Json:
            raise RpcError(error.code, str(error), {"elicitations": [one["params"] for one in labelled.values()]})

        send = self._caller.ask if self._caller.version == eras.MODERN else pass_on
        answers = await self._questions.ask(self._route.terms, requests, self._caller, send) if links else {}
        if not links or any(answer.get("action") != "accept" for answer in eras.objects([*answers.values()])):
            raise RpcError(messages.INTERNAL_ERROR, f"{error} (the link was not opened)")
