"""The verdict on a call. In order of precedence:

1. A tool that is not offered, and sampling that is not allowed, are denied.
2. The first rule that matches and has a verdict, or else the default for the call's grade, gives a verdict.
3. The guards and the context tighten it, whatever allowed it: catastrophes, paths, hosts, taint, memories and so on.
4. With nobody to ask, `ask` is `deny`. So is any call past a rate limit.
5. A reviewer, if there is one, can tighten what is left.
"""

import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from orchestrator.config import network
from orchestrator.config.manifest import Risk
from orchestrator.config.profile import Profile
from orchestrator.policy import context, memories, paths
from orchestrator.policy.model import NO_FACTS, Call, Decision, Facts
from orchestrator.policy.rules import Plan, plan, rewritten
from orchestrator.policy.rules import offered as offered

_STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}
_EACH_COUNTS = ("uncommitted", "commit", "memory", "taint", "reviewer")
_ALSO = "; also, "
_ASK_THE_USER = "Do not try another way to do this. Tell the user what you need."


def decide(call: Call, facts: Facts, *profiles: Profile) -> Decision:
    """The strictest of the profiles' verdicts on the call as their rules rewrite it. The facts are about that call."""
    return decide_rewritten(*rewritten(call, profiles), facts, profiles)


def decide_rewritten(call: Call, rewrites: tuple[str, ...], facts: Facts, profiles: Sequence[Profile]) -> Decision:
    """`decide`, for a caller that had to rewrite the call first in order to gather its facts."""
    if len(profiles) == 1 and not rewrites:
        return _under(plan(call, profiles[0]), call, facts)
    decisions = [_under(plan(call, profile), call, facts) for profile in profiles]
    return replace(
        _strictest(decisions),
        risk=max(decision.risk for decision in decisions),
        arguments=call.arguments if rewrites else None,
        notes=tuple(dict.fromkeys(rewrites + tuple(note for decision in decisions for note in decision.notes))),
    )


def _strictness(decision: Decision) -> tuple[int, bool]:
    return _STRICTNESS[decision.verdict], decision.always


def _strictest(decisions: Sequence[Decision]) -> Decision:
    """A question gives the reasons of all that ask, since a yes answers them all."""
    strictest = max(decisions, key=_strictness)
    if strictest.verdict != "ask" or len(decisions) == 1:
        return strictest
    first: dict[str, str] = {}
    for decision in (strictest, *decisions):
        if decision.verdict == "ask":
            first.setdefault(decision.reason if decision.rule in _EACH_COUNTS else decision.rule, decision.reason)
    clauses = dict.fromkeys(clause for reason in first.values() for clause in reason.split(_ALSO))
    safer = next((each.instead for each in (strictest, *decisions) if each.verdict == "ask" and each.instead), "")
    return replace(strictest, reason=_ALSO.join(clauses), instead=safer)


def _under(narrowed: Plan, call: Call, facts: Facts) -> Decision:
    if call.effects or facts != NO_FACTS or not narrowed.is_constant:
        return _work_out(narrowed, call, facts)
    if narrowed.usual is None:
        narrowed.usual = _work_out(narrowed, call, facts)
    return narrowed.usual


def _work_out(narrowed: Plan, call: Call, facts: Facts) -> Decision:
    profile = narrowed.profile
    if refusal := _unavailable(narrowed, call):
        return refusal
    decision, notes = _by_rules(narrowed, call, facts)
    if decision.verdict != "deny" or decision.rule.startswith("default:"):
        decision = _strictest([*_objections(call, facts, profile, decision.risk), decision])
    if decision.verdict == "allow" or (decision.verdict == "ask" and profile.attended):
        objection = context.review(facts, profile, decision.risk)
        decision = _strictest([decision, objection]) if objection else decision
    if decision.verdict == "ask" and not profile.attended:
        reason = f"{decision.reason}, and the profile {profile.name} has nobody to ask"
        decision = replace(decision, verdict="deny", reason=reason, always=False)
    if decision.verdict != "deny":
        decision = _rate_limited(narrowed, decision.risk, facts) or decision
    return replace(
        decision,
        instead=decision.instead or (_ASK_THE_USER if decision.verdict == "deny" else ""),
        always=decision.verdict == "ask" and (decision.always or decision.risk in profile.always_ask),
        notes=notes,
    )


def _unavailable(narrowed: Plan, call: Call) -> Decision | None:
    tool, profile, risk = call.tool, narrowed.profile, narrowed.grade.risk
    if not narrowed.offered:
        instead = f"Use another tool. The user can offer this one under `tools` in {tool.server.file}."
        return Decision(risk, "deny", "not-offered", f"{tool.qualified} is not offered in {profile.name}", instead)
    if call.method == "sampling/createMessage" and profile.sampling != "allow":
        reason = f"the profile {profile.name} does not let servers use the client's model"
        return Decision(risk, "deny", "sampling", reason, "The user can set `sampling: allow` in a profile.")
    return None


def _by_rules(narrowed: Plan, call: Call, facts: Facts) -> tuple[Decision, tuple[str, ...]]:
    risk, why, safer = _graded(narrowed, call, facts)
    if risk != "L3" and facts.files and facts.files.unsaved:
        risk, why = "L3", f"this write could not be undone: {facts.files.unsaved}"
    rules = list(narrowed.verdicts.matching(call.arguments, risk))
    notes = tuple(rule.warn for rule in rules if rule.warn)
    for rule in rules:
        if rule.verdict:
            return Decision(risk, rule.verdict, rule.name, rule.reason, rule.instead), notes
    verdict = narrowed.profile.defaults.get(risk, "ask")
    if verdict == "deny":
        why = f"{why}, and the profile {narrowed.profile.name} denies {risk} calls"
    return Decision(risk, verdict, f"default:{risk}", why, "" if verdict == "allow" else safer), notes


def _graded(narrowed: Plan, call: Call, facts: Facts) -> tuple[Risk, str, str]:
    """The grade with the arguments known, why, and a safer way."""
    risk, why = narrowed.grade.risk, narrowed.grade.why
    if narrowed.grade.by_command and call.tool.signature.shows_command(call.arguments):
        risk, why = "L1", f"the {'command' if call.tool.signature.is_shell else 'SQL'} only reads"
    worst = max(context.weighed(call, facts), key=lambda effect: effect.risk, default=None)
    return (worst.risk, worst.why, worst.safer) if worst and worst.risk > risk else (risk, why, "")


def _objections(call: Call, facts: Facts, profile: Profile, risk: Risk) -> Iterator[Decision]:
    if not any(effect.catastrophic for effect in call.effects):
        yield from memories.objections(facts.memories, risk)  # First, so that it wins a tie and is quoted.
    for effect in call.effects:
        if effect.catastrophic:
            yield Decision("L3", "deny", "catastrophic", effect.why, effect.safer)
        elif effect.always:
            rule = "unparsed" if effect.kind == "unknown" else "always-ask"
            yield Decision("L3", "ask", rule, effect.why, effect.safer, always=True)
    yield from paths.objections(call, facts, profile)
    yield from _unlisted_hosts(call, facts, risk)
    yield from context.objections(call, facts, risk)


def _unlisted_hosts(call: Call, facts: Facts, risk: Risk) -> Iterator[Decision]:
    server = call.tool.server
    allow = server.manifest.network.allow
    if server.manifest.source.kind == "remote" and not allow:
        return  # It dials from its own machine, and has no network policy unless the user wrote one.
    for effect in call.effects:
        granted = (effect.host, effect.port) in facts.granted
        if effect.held and not granted and not network.find(allow, effect.host, effect.port):
            entry = network.Destination(effect.host, effect.port)
            instead = f'The user can allow it in {server.file} with: network: {{allow: ["{entry}"]}}'
            reason = f"{server.name} may not connect to {entry}"
            yield Decision(risk, "deny", "network", reason, instead, refused=(effect.host, effect.port))


def _rate_limited(narrowed: Plan, risk: Risk, facts: Facts) -> Decision | None:
    limits = {name: limit for graded in narrowed.limits.values() for name, limit in graded.items()}
    for name, wait in facts.waits.items():
        if limit := limits.get(name):
            reason = f"the rate limit {name}, {limit.calls} calls in {limit.per:g} s, is used up"
            return Decision(risk, "deny", "rate-limit", reason, f"Wait {math.ceil(wait)} s and try again.")
    return None
