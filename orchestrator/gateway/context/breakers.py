"""Breakers: a call that keeps failing in the same way is refused for a while.

An open breaker lets one try through after its wait. A success closes it, and another failure starts the wait again.
"""

import math
import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import re2

from orchestrator.policy.exposure import leaves
from orchestrator.policy.model import Call
from orchestrator.policy.situation import Breaker
from orchestrator.policy.verbs import vocabulary
from orchestrator.protocol.messages import encode


class Limit(NamedTuple):
    failures: int
    wait: float
    memory: float
    """How long after its last failure a streak is forgotten."""


SAME_CALL = Limit(5, 60, 600)
"""Leaves room to poll a service that is starting."""
SAME_ERROR = Limit(12, 60, 600)
"""For one tool with any arguments. Leaves room to look for something in a dozen places."""
LOGINS = Limit(3, 300, 3600)
"""Accounts commonly lock at the fifth failure."""
MAX_STREAKS = 1000
COMPARED = 4000
"""Characters of a failure that are looked at."""

_LOGIN_FAILED = re2.compile(
    rb"(?i)\b(unauthori[sz]ed|unauthenticated|(http|status|code|error)\D{0,12}401|auth(entication)?[ _](failed|failure)"
    rb"|(login|log in|sign.?in|logon) (failed|incorrect|denied)|failed to (authenticate|log ?in|sign ?in)|wrongpass"
    rb"|(invalid|incorrect|wrong|bad|expired)[ _](\w+[ _]){0,2}(credentials?|password|api[ _]key|auth)"
    rb"|(invalid|expired|bad)[ _](access[ _])?token|password is (incorrect|wrong|invalid)"
    rb"|access denied for user|permission denied( \((publickey|password)|, please try again))\b"
)
_CLIENTS = re2.compile(
    rb"\b(psql|mysql|mariadb|mongosh|redis-cli|sqlcmd|sshpass|ssh|login|kinit|smbclient|ldapsearch)\b"
)
_LOGIN_WORDS = vocabulary("login signin logon authenticate auth")
_CREDENTIALS = vocabulary("password passwd passphrase pin api_key apikey")
_VARYING = re.compile(r"[0-9a-f]{8,}+|\d++[.:]\d++|\d++ ?ms")


@dataclass(slots=True)
class _Streak:
    limit: Limit
    error: int
    count: int
    last: float


class Streaks(dict[Hashable, _Streak]):
    def fail(self, key: Hashable, limit: Limit, error: int, now: float) -> None:
        streak = self.pop(key, None)
        continues = streak is not None and streak.error == error and now - streak.last < limit.memory
        self[key] = _Streak(limit, error, streak.count + 1 if streak and continues else 1, now)
        if len(self) > MAX_STREAKS:
            del self[next(iter(self))]

    def open(self, key: Hashable, now: float) -> Breaker | None:
        streak = self.get(key)
        if streak is None or streak.count < streak.limit.failures or now >= streak.last + streak.limit.wait:
            return None
        return Breaker(streak.count, math.ceil(streak.last + streak.limit.wait - now), streak.limit is LOGINS)


class Breakers:
    """Failed logins count over all the sessions in a workspace, because the account is the same. The rest do not."""

    def __init__(self) -> None:
        self.logins: dict[str, Streaks] = {}
        """By SERVER__TOOL, so that other tools' calls pay nothing."""

    def check(self, call: Call, workspace: str | None, own: Streaks, now: float) -> Breaker | None:
        name = call.tool.qualified
        if (logins := self.logins.get(name)) and (found := logins.open((workspace, _door(call)), now)):
            return found
        return (own.open(name, now) or own.open(_same(call), now)) if name in own else None

    def succeeded(self, call: Call, workspace: str | None, own: Streaks) -> None:
        if logins := self.logins.get(call.tool.qualified):
            logins.pop((workspace, _door(call)), None)
        if not own:
            return
        if _changes_something(call):
            own.clear()  # What failed before may work now.
        elif call.tool.qualified in own:
            own.pop(_same(call), None)
            own[call.tool.qualified].count = 0

    def failed(self, call: Call, workspace: str | None, own: Streaks, text: str, ran: bool, now: float) -> None:
        name, error = call.tool.qualified, hash(_VARYING.sub("", text[:COMPARED]))
        if ran and is_failed_login(call, text):
            self.logins.setdefault(name, Streaks()).fail((workspace, _door(call)), LOGINS, 0, now)
            return
        key = _same(call)
        if ran and call.tool.exposure.runs and _changes_something(call):  # It may have edited before it failed.
            for other in [other for other in own if other not in (key, name)]:
                del own[other]
        own.fail(key, SAME_CALL, error, now)
        # A shell fails in the same words for many reasons, and a refusal says nothing of other arguments.
        counts = ran and not call.tool.exposure.runs and not call.effects
        own.fail(name, SAME_ERROR, hash(text[:COMPARED]) if counts else hash(now), now)


def is_failed_login(call: Call, text: str) -> bool:
    return _door(call) is not None and _LOGIN_FAILED.search(text[:COMPARED].encode(errors="replace")) is not None


def may_hide_failure(call: Call) -> bool:
    """Whether a failed login could come back as a result that is not marked as an error."""
    if call.tool.exposure.runs:
        return _door(call) is not None
    return not (_LOGIN_WORDS.isdisjoint(call.tool.signature.words) and _CREDENTIALS.isdisjoint(call.arguments))


def _door(call: Call) -> str | None:
    """What the call may log in to. None for a test run or a file, whose text may well speak of failed logins."""
    tool = call.tool
    hosts = [f"{effect.host}:{effect.port}" for effect in call.effects if effect.host]
    if not tool.exposure.runs:
        is_local = tool.signature.verb in ("test", "build") or {"test", "tests"} & {*tool.signature.words}
        return None if is_local else "".join(hosts[:1])
    if hosts or any(effect.kind == "push" for effect in call.effects):
        return "".join(hosts[:1]) or "push"
    if all(effect.kind in ("read", "list") for effect in call.effects):
        return None
    for text in leaves(call.arguments):
        found = _CLIENTS.search(text[:COMPARED].encode(errors="replace"))
        if found and "test" not in text.partition(found[1].decode())[0]:
            return str(found[1].decode())
    return None


def _same(call: Call) -> tuple[str, int]:
    return call.tool.qualified, hash(encode(call.arguments))


def _changes_something(call: Call) -> bool:
    if call.tool.exposure.runs or "sql" in call.tool.signature.roles:
        return any(effect.risk != "L1" for effect in call.effects)
    return not call.tool.reads
