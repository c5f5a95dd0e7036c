"""Matching a profile's rules. What a tool's name settles is worked out once, so a call meets only its own rules."""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import msgspec
import re2

from orchestrator.config.manifest import Risk
from orchestrator.config.profile import Profile
from orchestrator.config.rules import REGEX_OPTIONS, RateLimit, Rule, Selector
from orchestrator.config.sql import LimitSyntax
from orchestrator.policy.grade import overridden
from orchestrator.policy.model import Call, Decision, Tool

MAX_PLANS = 16
"""Per tool. Each reload makes new profiles, and the plans of the old ones must not pile up."""

_SET_OPTIONS = re2.Options()
_SET_OPTIONS.max_mem = 256 << 20  # A ceiling that thousands of patterns fit under; RE2 takes only what it needs.
_TAKES_LIMIT = re2.compile(rb"(?i)postgres|mysql|sqlite|duckdb")
_TAKES_TOP = re2.compile(rb"(?i)\bms-?sql|_mssql|(\b|_)sql[ _-]?server(\b|_)|\bt-sql|azure[ _-]?sql|:1433\b")
_TAKES_FETCH = re2.compile(rb"(?i)oracle|sqlcl|ibm[ _-]?db2|:1521\b")
_JSON = msgspec.json.Encoder(decimal_format="number")


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def offered(tool: Tool, profile: Profile) -> bool:
    """Whether clients see this tool. Resources and prompts are not tools, and are always offered."""
    if tool.is_method:
        return True
    tools = tool.server.manifest.tools
    if matches(tool.name, tools.deny):
        return False
    return profile.offer == "all" if tools.allow is None else matches(tool.name, tools.allow)


class Plan:
    """A profile, narrowed to one tool."""

    def __init__(self, tool: Tool, method: str, profile: Profile) -> None:
        def selects(selector: Selector) -> bool:
            named = selector.tool is None or matches(tool.qualified, selector.tool)
            return named and (selector.method is None or method in selector.method)

        self.profile = profile
        self.method = method
        self.offered = offered(tool, profile)
        overrides = {} if tool.is_method else profile.risk
        self.grade = overridden(tool.grade, tool.qualified, overrides, f"the profile {profile.name}")
        rules = [rule for rule in profile.named_rules() if selects(rule)]
        self.rewrites = Matcher([rule for rule in rules if rule.rewrite])
        self.verdicts = Matcher([rule for rule in rules if not rule.rewrite])
        self.limits: dict[Risk, dict[str, RateLimit]] = {"L1": {}, "L2": {}, "L3": {}}
        for name, limit in profile.rate_limits.items():
            for risk in (limit.risk or self.limits) if selects(limit) else ():
                self.limits[risk][f"{profile.name}:{name}"] = limit
        self.is_constant = not self.grade.by_command and not any(rule.arguments for rule in self.verdicts.rules)
        self.usual: Decision | None = None
        """The decision that every call with no effects gets, if the plan is constant."""


class Matcher:
    """Rules in order, indexed by their patterns, so that those that do not match cost nothing."""

    def __init__(self, rules: list[Rule]) -> None:
        self.rules = rules
        self._unconditional = [at for at, rule in enumerate(rules) if not rule.arguments]
        self._users: dict[str, dict[str, list[int]]] = {}
        for at, rule in enumerate(rules):
            for name, pattern in rule.arguments.items():
                self._users.setdefault(name, {}).setdefault(pattern, []).append(at)
        self._patterns = {name: tuple(users) for name, users in self._users.items()}

    def matching(self, arguments: dict[str, Any], risk: Risk | None) -> Iterator[Rule]:
        """Of a list, an `allow` needs every item to match, and any other rule one."""
        found = {name: _search(patterns, _texts(arguments, name)) for name, patterns in self._patterns.items()}
        candidates = {at for name, (hits, _) in found.items() for hit in hits for at in self._users[name][hit]}
        for at in sorted(candidates.union(self._unconditional)):
            rule = self.rules[at]
            every = rule.verdict == "allow"
            if (rule.risk is None or risk in rule.risk) and all(
                pattern in found[name][every] for name, pattern in rule.arguments.items()
            ):
                yield rule


def plan(call: Call, profile: Profile) -> Plan:
    plans = call.tool.plans
    found: Plan | None = plans.get(id(profile))
    if found is None or found.method != call.method:
        if len(plans) >= MAX_PLANS:
            plans.clear()
        found = plans[id(profile)] = Plan(call.tool, call.method, profile)
    return found


def rewritten(call: Call, profiles: Sequence[Profile]) -> tuple[Call, tuple[str, ...]]:
    """The call after each profile's first matching rewrite and the row limit, and what to tell the model about that."""
    notes: tuple[str, ...] = ()
    done: list[Any] = []
    for profile in profiles:
        rewrites = plan(call, profile).rewrites
        for rule in rewrites.matching(call.arguments, None) if rewrites.rules else ():
            if rule.rewrite in done:  # Two profiles with one parent.
                break
            if changes := dict(_changes(rule, call.arguments)):
                call = Call(call.method, call.tool, call.arguments | changes)
                notes += tuple(f"`{key}` was rewritten to {new[:500]!r}: {rule.reason}" for key, new in changes.items())
                notes += (rule.warn,) if rule.warn else ()
                done.append(rule.rewrite)
                break
    return _row_limited(call, profiles, notes) if call.tool.signature.runs_sql else (call, notes)


def _row_limited(call: Call, profiles: Sequence[Profile], notes: tuple[str, ...]) -> tuple[Call, tuple[str, ...]]:
    rows = min((profile.sql.row_limit for profile in profiles if profile.sql.row_limit), default=0)
    texts = call.tool.signature.sql_in(call.arguments)
    if not rows or len(texts) != 1 or not call.tool.signature.returns_rows(call.arguments):
        return call, notes
    from orchestrator.policy.sql.limit import limited

    [(name, text)] = texts.items()
    if (new := limited(text, rows, limit_syntax(call.tool, profiles))) is None:
        return call, notes
    note = (
        f"A limit of {rows} rows was added to the query. If {rows} came back there may be more: "
        "filter, aggregate, or give the query a limit of its own."
    )
    return Call(call.method, call.tool, call.arguments | {name: new}), (*notes, note)


def limit_syntax(tool: Tool, profiles: Sequence[Profile]) -> LimitSyntax:
    """Most engines take LIMIT. Those that do not are known by their names and ports."""
    server = tool.server
    for profile in profiles:
        if server.name in profile.sql.limit_syntax:
            return profile.sql.limit_syntax[server.name]
    manifest = server.manifest
    hosts = " ".join(map(str, manifest.network.allow))
    signs = _bytes(f"{tool.qualified} {manifest.source} {manifest.args} {[*manifest.env]} {hosts}")
    told = _bytes(tool.signature.description)
    if not _TAKES_LIMIT.search(told):  # A description may list every engine that its server supports.
        signs += b" " + told
    return "top" if _TAKES_TOP.search(signs) else "fetch" if _TAKES_FETCH.search(signs) else "limit"


def _changes(rule: Rule, arguments: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, change in rule.rewrite.items():
        if isinstance(old := arguments.get(name), str):
            new = re2.sub(change.pattern.encode(), change.to.encode(), _bytes(old), options=REGEX_OPTIONS)
            if new != _bytes(old):
                yield name, new.decode(errors="replace")


def _bytes(value: Any) -> bytes:
    return value.encode(errors="replace") if isinstance(value, str) else _JSON.encode(value)


def _texts(arguments: dict[str, Any], name: str) -> set[bytes]:
    """Every scalar at or below a dotted name."""
    texts = set()
    steps = () if name == "*" else (name,) if name in arguments else tuple(name.split("."))
    pending: list[tuple[Any, int]] = [(arguments, 0)]
    while pending:
        value, depth = pending.pop()
        if isinstance(value, list):
            pending += ((item, depth) for item in value)
        elif isinstance(value, dict):
            if depth >= len(steps) or steps[depth] == "*":
                pending += ((item, depth + 1) for item in value.values())
            elif steps[depth] in value:
                pending.append((value[steps[depth]], depth + 1))
        elif depth >= len(steps):
            texts.add(_bytes(value))
    return texts


@lru_cache(maxsize=256)
def _compiled(patterns: tuple[str, ...]) -> Any:
    compiled = re2.Set.SearchSet(_SET_OPTIONS)
    for pattern in patterns:
        compiled.Add(pattern)
    compiled.Compile()
    return compiled


def _search(patterns: tuple[str, ...], texts: set[bytes]) -> tuple[set[str], set[str]]:
    """The patterns found in any of the texts, and those found in all. One pass over each text finds them all."""
    compiled = _compiled(patterns)
    distinct = {tuple(compiled.Match(text) or ()) for text in texts}
    hits = [{patterns[index] for index in indexes} for indexes in distinct] or [set()]
    return set.union(*hits), set.intersection(*hits)
