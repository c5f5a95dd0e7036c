"""The gate with no daemon: verdicts on calls that will not be made, and on calls that were."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import msgspec

from orchestrator.audit import segments
from orchestrator.audit.records import CallStarted
from orchestrator.audit.redaction import Redactor
from orchestrator.config import loader, secrets
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.config.manifest import Manifest
from orchestrator.config.server import Server
from orchestrator.gateway import remembering
from orchestrator.gateway.catalog import Catalog, Route, Terms
from orchestrator.gateway.judge import Gate, Rates
from orchestrator.gateway.pins import Pins
from orchestrator.gateway.session import Session
from orchestrator.policy.context import UNDETERMINED
from orchestrator.policy.model import Call, Decision, Facts
from orchestrator.policy.replay import gap
from orchestrator.policy.rules import rewritten
from orchestrator.protocol.messages import Json, RpcError, decode, encode

_NOT_POLICY = ("schema", "review", "unattributable")
"""Refusals that no profile has a say in."""
_WITHHELD = Decision("L3", "deny", "review", "its definition is new or has changed, and has not been accepted yet")


class Offline:
    def __init__(self, home: Home, profile: str) -> None:
        self._home, self._profile, self._config = home, profile, loader.load(home)
        pins = Pins(home)
        pins.match(self._config.servers)
        self._catalog = Catalog(self._config, pins, [profile])


class Explainer(Offline):
    """Each call is judged as the first of a new session."""

    def __init__(self, home: Home, profile: str, workspace: Path | None) -> None:
        super().__init__(home, profile)
        redactor = self._redactor = Redactor(secrets.read(home))
        self._gate = Gate(home, lambda: redactor, memories=remembering.read_only(home))
        self._session = Session(workspace)
        self._defined = lru_cache(maxsize=1024)(self._define)

    def line(self, line: bytes) -> Json:
        """Whatever is wrong with a line is its answer."""
        try:
            asked = decode(line)
            if type(asked) is not dict:
                raise UserError('a line is an object such as {"tool": "git__git_status", "arguments": {}}')
            return self.explain(asked.get("tool"), asked.get("arguments"))
        except (UserError, RpcError) as error:
            return self._shown(Decision("L3", "deny", "invalid", str(error)))

    def explain(self, tool: Any, arguments: Any) -> Json:
        arguments = {} if arguments is None else arguments
        if type(arguments) is not dict:
            raise UserError("the arguments must be a JSON object")
        route = self._route(tool)
        if route.withheld:
            return self._shown(_WITHHELD)
        call = Call("tools/call", route.tool, arguments)
        return self._shown(self._gate.rehearse(call, route.terms.profiles, self._session)[0])

    def _shown(self, decision: Decision) -> Json:
        reason = self._redactor.log_text(decision.reason)
        return {"risk": decision.risk, "verdict": decision.verdict, "rule": decision.rule, "reason": reason}

    def _route(self, tool: Any) -> Route:
        if type(tool) is dict and type(tool.get("name")) is str:
            return self._defined(encode(tool))
        if type(tool) is not str:
            raise UserError("`tool` must be a tool's name, or an MCP tool definition with a `name`")
        if route := self._catalog.route(tool):
            return route
        raise UserError(f"there is no locked tool {tool[:200]!r}; see `orchestrator tools`, or give its definition")

    def _define(self, encoded: bytes) -> Route:
        definition = decode(encoded)
        return Route(self._terms, definition["name"], definition)

    @cached_property
    def _terms(self) -> Terms:
        """Of a server that offers every tool and has the workspace mounted read-write."""
        mounts = [{"path": "${workspace}", "mode": "rw"}] if self._session.workspace else []
        manifest = Manifest.model_validate({"source": "uvx://server", "mounts": mounts, "tools": {"allow": "*"}})
        return Terms.of(Server("server", self._home.servers / "server.yaml", manifest), self._config, [self._profile])


class Replayer(Offline):
    def calls(self, since: float) -> Iterator[tuple[CallStarted, str, str, str]]:
        """Each journalled call to a server, with the verdict, rule and reason that the profile gives it."""
        routes = {(route.server.name, route.tool.name): route for route in self._catalog.tools.values()}
        rates = Rates()
        numbers = segments.numbers(self._home)
        recent = [number for number in numbers if segments.path_of(self._home, number).stat().st_mtime >= since]
        for chunk, _ in segments.chunks(self._home, segments.Position(recent[0])) if recent else ():
            for record in segments.records(segments.lines(chunk), (CallStarted,)):
                if isinstance(record, CallStarted) and record.ts >= since and record.server:
                    terms = self._catalog.terms.get(record.server)
                    if terms is None or record.tool is not None:
                        route = routes.get((record.server, record.tool or ""))
                    else:
                        route = terms.method(record.method)
                    if record.server != loader.RESERVED:
                        yield record, *_again(record, route, rates)


def _again(record: CallStarted, route: Route | None, rates: Rates) -> tuple[str, str, str]:
    if record.rule in _NOT_POLICY:
        return record.verdict, record.rule, record.reason
    if route is None:
        return UNDETERMINED, UNDETERMINED, "the tool is no longer in the lock"
    try:
        arguments, facts = decode(bytes(record.arguments)), msgspec.json.decode(record.facts, type=Facts)
    except (RpcError, msgspec.DecodeError):
        arguments = None
    if type(arguments) is not dict:
        return UNDETERMINED, UNDETERMINED, "its arguments or facts have expired, or were cut in the log"
    call, profiles = Call(record.method, route.tool, arguments), route.terms.profiles
    if missing := gap(call, facts, profiles):
        return UNDETERMINED, UNDETERMINED, missing
    facts.waits = {}
    decision = rates.apply(*rewritten(call, profiles), facts, profiles, record.ts)
    return UNDETERMINED if decision.rule == UNDETERMINED else decision.verdict, decision.rule, decision.reason
