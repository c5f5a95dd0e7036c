"""Requests for hosts that are not on a server's allow list.

The connection is refused at once and the request stays open: programs give up long before a person answers.
"""

import asyncio
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from orchestrator.approval import replies
from orchestrator.approval.desk import Desk, new_id
from orchestrator.approval.request import YES, Evidence, Request, strictest
from orchestrator.approval.scope import CONNECT, described
from orchestrator.audit.approval_records import Asked, Scope
from orchestrator.config import network
from orchestrator.config.home import Home
from orchestrator.config.network import Destination
from orchestrator.config.profile import Profile
from orchestrator.config.server import Server
from orchestrator.egress import reserved, rules
from orchestrator.egress.ledger import Budget
from orchestrator.gateway.caller import Caller
from orchestrator.gateway.recorder import Recorder

MAX_OPEN = 3
BURST, PER_SECOND = 10, 1 / 60
"""Requests from one server. A page with a hundred trackers, or a flood of made-up names, raises three."""
QUIET_SECONDS = 3600
"""After a no, or no answer, a sandbox's own attempts on that host raise nothing for this long."""
MAX_QUIET = 4096

Owner = tuple[str, str | None, str]
"""An identity, a workspace and a server: whose sandbox it is."""


class Hosts:
    def __init__(self, desk: Desk, recorder: Recorder, home: Home) -> None:
        self._desk, self._recorder, self._home = desk, recorder, home
        self.askers: weakref.WeakSet[Asker] = weakref.WeakSet()
        self._budgets: dict[tuple[str, bool], Budget] = {}
        self._refused: dict[Scope, tuple[float, str]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def granted(self, owner: Owner, session: str | None) -> list[Destination]:
        """With no session, for the sandbox, which its sessions share."""
        return [
            Destination.parse(grant.scope.needs[0][1])
            for grant in self._desk.book.in_force()
            if grant.scope.tool is None and _owner(grant.scope) == owner
            if session is None or grant.session in (None, session)
        ]

    def changed(self) -> None:
        """Tell every sandbox, now and when the next grant expires."""
        self.close()
        for asker in list(self.askers):
            asker.on_change()
        if ends := [grant.expires for grant in self._desk.book.in_force() if grant.scope.tool is None]:
            # A loop's clock stands still while a laptop sleeps.
            self._timer = asyncio.get_running_loop().call_later(min(min(ends) - time.time() + 0.01, 60), self.changed)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def ask(
        self,
        owner: Owner,
        profiles: Sequence[Profile],
        host: str,
        port: int | None,
        call_id: str | None,
        caller: Caller | None = None,
    ) -> str:
        """Raise or join a request, and return a sentence about it for the model. A lookup has no port."""
        settings, host = strictest(profiles), rules.canonical(host)
        if not (settings.hosts and settings.channels and _can_be_granted(host, port)):
            return ""
        if self._recorder.redactor.log_text(host) != host:
            return ""  # A grant would keep the secret that the name carries.
        target = Destination(host, port)
        scope = Scope(*owner, "network", ((CONNECT, str(target)),))
        others = [one for one in self._desk.open.values() if one.asked.kind == "host" and one.asked.server == owner[2]]
        request = next((one for one in others if _is_about(one, owner, target)), None)
        if request is None:
            until, why = self._refused.get(scope, (0, ""))
            if until > time.time() and (why or caller is None):
                return why
            if not self._has_room(owner[2], others, named=caller is not None):
                return ""
            request = Request(_asked(scope, target, profiles, call_id, caller), _evidence(host), scope, settings)
            try:
                self._desk.put(request)
            except OSError:
                return ""
            request.answer.add_done_callback(lambda _: self._answered(scope, request))
        return f"Access is waiting for approval {request.id}. {replies.how(request, self._home)} Then repeat the call."

    def _has_room(self, server: str, others: list[Request], *, named: bool) -> bool:
        """Hosts that a call names are counted apart, so that a server's own chatter cannot crowd them out."""
        alike = sum((one.asked.session is not None) == named for one in others)
        return alike < MAX_OPEN and self._budgets.setdefault((server, named), Budget(BURST, PER_SECOND)).take()

    def _answered(self, scope: Scope, request: Request) -> None:
        answered = request.answer.result()
        self._refused.pop(scope, None)
        if answered.answer in YES:  # The person wants these questions.
            self._budgets.pop((scope.server, request.asked.session is not None), None)
        else:
            why = f"The user refused access. {answered.answer_reason}".strip() if answered.channel else ""
            self._refused[scope] = time.time() + QUIET_SECONDS, why
        if len(self._refused) > MAX_QUIET:
            del self._refused[next(iter(self._refused))]


@dataclass(eq=False)
class Asker:
    """One sandbox's side of it, for `Egress.set_asker`."""

    hosts: Hosts
    owner: Owner
    profiles: Callable[[], Sequence[Profile]]

    def __post_init__(self) -> None:
        self.on_change: Callable[[], None] = lambda: None

    def granted(self) -> list[Destination]:
        profiles = self.profiles()
        return self.hosts.granted(self.owner, None) if profiles and strictest(profiles).hosts else []

    def ask(self, host: str, port: int | None, call_id: str | None) -> str:
        profiles = self.profiles()
        return self.hosts.ask(self.owner, profiles, host, port, call_id) if profiles else ""


def owner_of(identity: str, server: Server, workspace: object) -> Owner:
    return identity, str(workspace) if workspace and server.needs_workspace else None, server.name


def _owner(scope: Scope) -> Owner:
    return scope.identity, scope.workspace, scope.server


def _is_about(request: Request, owner: Owner, target: Destination) -> bool:
    assert request.scope is not None
    asked = Destination.parse(request.scope.needs[0][1])
    return _owner(request.scope) == owner and network.find([asked], target.host, target.port) is not None


def _can_be_granted(host: str, port: int | None) -> bool:
    """Of private addresses only `localhost` can be, one port at a time. The rest take a line in the manifest."""
    parsed = network.parse_host(host)
    if parsed is None or port == 0 or reserved.is_reserved(host, port, network.LOOPBACK if host == "localhost" else ()):
        return False
    if isinstance(parsed, str):
        return port is not None or "." in parsed
    return network.is_public(parsed)


def _evidence(host: str) -> Evidence:
    local = ["This is a service on your own machine."] if host == "localhost" else []
    return Evidence(undo="cannot be undone: what is sent stays sent", details=local)


def _asked(
    scope: Scope, target: Destination, profiles: Sequence[Profile], call_id: str | None, caller: Caller | None
) -> Asked:
    return Asked(
        ts=time.time(),
        id=new_id(),
        call_id=call_id,
        kind="host",
        identity=scope.identity,
        session=caller.session.id if caller else None,
        client=caller.client if caller else "",
        profile="+".join(profile.name for profile in profiles),
        workspace=scope.workspace,
        server=scope.server,
        tool=None,
        risk="L3",
        rule=scope.rule,
        reason="it is not on the server's allow list, and the server could send it anything that it can read",
        safer="",
        scope=described(scope),
        what=f"{scope.server} connects to {target}",
        shown="",
    )
